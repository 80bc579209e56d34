"""A model, predictions and a report for your own table. Copy it, and adapt it.

To try it, run `keras-sfrl demo`, and then
python recipes/own_table.py demo/train.csv demo/audit.csv --label income --groups sex
"""

import argparse
from pathlib import Path

import keras_sfrl as sfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="most of its labels may be empty")
parser.add_argument("audit_table", help="other rows, with labels and groups")
parser.add_argument("--label", required=True)
parser.add_argument("--groups", nargs="+", required=True)
parser.add_argument("--ignore", nargs="+", default=[], help="more columns to withhold")
parser.add_argument("--out", type=Path, default=Path("results"), help="a new folder")
args = parser.parse_args()
args.out.mkdir(parents=True)

table, audit_table = sfrl.read_table(args.table), sfrl.read_table(args.audit_table)

# Keep sensitive columns from the model, even if the training table has them.
sensitive = {name.lower() for name in args.groups}
ignore = args.ignore + [name for name in table.columns if name.lower() in sensitive]
model = sfrl.TableClassifier(ignore=ignore, random_state=0).fit(table, args.label)
model.save(args.out / "model.keras")

print("\nThe hardest labeled rows. Check their labels:")
print(model.hardest_rows(table, args.label).head())

unlabeled = table[table[args.label].isna()]
print(f"\nPredictions for the {len(unlabeled):,} unlabeled rows:")
print(unlabeled.assign(prediction=model.predict(unlabeled)).prediction.value_counts())

audit = model.audit(audit_table, groups=args.groups)
print(f"\n{audit}")
audit.to_html(args.out / "report.html")
