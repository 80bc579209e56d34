"""Does the method help on COMPAS, with 500 labels and no race? It may not.

The file is ProPublica's compas-scores-two-years.csv (Angwin, Larson, Mattu and
Kirchner, 2016), from https://github.com/propublica/compas-analysis.
Its label records a new charge, which is not the same as a new offense.
"""

import argparse

import pandas as pd

import keras_sfrl as sfrl

# Most other columns are protected, or give the label away.
INPUTS = [
    "age",
    "juv_fel_count",
    "juv_misd_count",
    "juv_other_count",
    "priors_count",
    "c_charge_degree",
]


def load_compas(path: str) -> pd.DataFrame:
    """The two largest groups, screened within 30 days of the arrest: 5,278 people."""
    table = sfrl.read_table(path)
    in_time = table.days_b_screening_arrest.astype(float).between(-30, 30)
    in_groups = table.race.isin(["African-American", "Caucasian"])
    return table.loc[in_time & in_groups, [*INPUTS, "race", "two_year_recid"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--html", help="write a report here")
    args = parser.parse_args()

    comparison = sfrl.compare(
        load_compas(args.file),
        "two_year_recid",
        groups=["race"],
        labeled=500,
        splits=args.splits,
    )
    print(comparison)
    comparison.to_html(args.html)
