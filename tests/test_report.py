"""What an audit says, in each of its forms."""

import base64
import html
import json
import re
from xml.etree import ElementTree

import keras
import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_ratio
from helpers import HELD_OUT, LABELED, QUICK, UNLABELED, make_model
from sklearn.metrics import precision_score

import keras_sfrl as sfrl


def audit_of(groups, errors, rows=400, **options):
    """Each group has `rows` rows, of which the first `errors` are predicted wrongly."""
    y = np.tile(np.arange(rows) % 2, len(groups))
    is_wrong = np.concatenate([np.arange(rows) < count for count in errors])
    groups = pd.Series(np.repeat(groups, rows), name="sex")
    return sfrl.audit(y, y ^ is_wrong, sensitive_features=groups, **options)


def forms(result):
    body = result.to_html().partition("</h1>")[2]
    return " ".join(str(result).split()), html.unescape(body), result.to_json()


def test_it_says_who_is_served_worst_by_how_much_and_how_surely():
    clear, unclear = (audit_of(["f", "m"], [count, 40]) for count in (120, 44))

    for text in forms(clear):
        assert "serves “f” worst: it is right for 70.0% of them, against 90.0%" in text
        assert "A gap of 20.0 points is more than chance" in text
    assert "A gap of 1.0 points could be chance" in unclear.findings[0]


def test_a_model_that_predicts_one_class_is_called_out_first():
    result = sfrl.audit([0, 1] * 50, [0] * 100, sensitive_features=list("aabb") * 25)

    for text in forms(result):
        assert text.index("are not fairness") < text.index("The model is right for")
    assert not any("It predicts" in finding for finding in result.findings)


def test_a_group_column_that_the_model_read_is_called_out_first():
    result = audit_of(["f", "m"], [40, 40], model_inputs=["age", "Sex"])

    for text in forms(result):
        assert text.index("“sex” was an input") < text.index("The model is right for")
    assert audit_of(["f", "m"], [40, 40], model_inputs=["age"]).warnings == []


def test_users_text_stays_text():
    names = ["<script>alert(1)</script>", "$\\frac{$ 女", "\x1b[2Jgone"]

    result = audit_of(names, [4, 8, 12], scores=np.linspace(0, 1, 1200))

    page = result.to_html()
    assert "<script" not in page + result._repr_html_()
    assert "&lt;script&gt;" in page
    assert "\x1b" not in str(result)
    (plot,) = re.findall(r"base64,([^\"]+)", page)
    drawn = "".join(ElementTree.fromstring(base64.b64decode(plot)).itertext())
    assert names[1] in drawn


def test_the_page_needs_no_other_file():
    page = audit_of(["f", "m"], [4, 8], scores=np.linspace(0, 1, 800)).to_html()

    assert re.findall(r"(?:src|href)=\"(\w+)", page) == ["data"]


def test_json_has_each_metric_with_its_interval(tmp_path):
    audit_of(["f", "m"], [120, 40]).to_json(tmp_path / "audit.json")

    found = json.loads((tmp_path / "audit.json").read_text("utf-8"))
    for name, value in {
        "accuracy": 0.8,
        "worst_group_accuracy": 0.7,
        "worst_cell_accuracy": 0.7,
        "demographic_parity_difference": 0,
        "equalized_odds_difference": 0.2,
        "equalized_odds_sum": 0.4,
    }.items():
        assert list(found[name]) == ["value", "low", "high"]
        assert found[name]["value"] == pytest.approx(value)


def test_nothing_is_overwritten_unasked(tmp_path):
    path, result = tmp_path / "report.html", audit_of(["f", "m"], [4, 8])
    path.write_text("mine")

    with pytest.raises(FileExistsError, match="overwrite"):
        result.to_html(path)
    assert path.read_text() == "mine"
    assert result.to_html(path, overwrite=True) == path.read_text("utf-8")


def test_the_callback_logs_the_audit_and_leaves_training_alone():
    (x, y), groups = HELD_OUT, np.arange(50) % 3
    callback = sfrl.callbacks.GroupAudit(x, y, sensitive_features=groups)
    model, plain = make_model(), make_model()

    logs = model.fit(
        UNLABELED, LABELED, epochs=2, callbacks=[callback], **QUICK
    ).history

    hits = pd.Series(model.predict(x, verbose=0).argmax(axis=1) == y)
    assert len(logs["audit_equalized_odds_sum"]) == 2
    assert logs["audit_worst_group_accuracy"][-1] == hits.groupby(groups).mean().min()
    plain.fit(UNLABELED, LABELED, epochs=2, **QUICK)
    np.testing.assert_array_equal(model.embed(x), plain.embed(x))


def test_the_callback_serves_a_plain_keras_model_and_checks_its_input_early():
    x, y = HELD_OUT
    model = keras.Sequential([keras.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy")

    def fit(groups):
        callback = sfrl.callbacks.GroupAudit(x, y, sensitive_features=groups)
        return model.fit(x, y, callbacks=[callback], verbose=0).history

    with pytest.raises(ValueError, match="equally many rows"):
        fit([0, 1])
    assert model.optimizer.iterations.numpy() == 0
    accuracy = fit(np.arange(50) % 3)["audit_accuracy"]
    assert accuracy == [np.mean((model.predict(x, verbose=0)[:, 0] > 0.5) == y)]


def test_it_opens_with_plain_sentences_and_what_was_audited():
    result = audit_of(["f", "m"], [120, 40])
    result.subject.data = "<spring>.csv"

    text = forms(result)[1]

    assert result.headline == [
        "The model is right about 80 times in 100.",
        "Where the right answer is “0”, it gives it 70 times in 100 for “f”, and 90 "
        "times in 100 for “m”.",
        "That difference is too large to be chance.",
    ]
    assert text.index("80 times in 100") < text.index("<spring>.csv: 800 rows")
    assert result.about["Base rate"].startswith("50.0%")
    assert "<spring>" not in result.to_html()


def test_precision_the_ratio_and_other_thresholds_match_other_libraries():
    rng = np.random.default_rng(0)
    group, scores = rng.integers(3, size=900), rng.random(900)
    y = rng.random(900) < scores * (group + 1) / 3

    result = sfrl.audit(y, scores >= 0.7, sensitive_features=group, scores=scores)

    for threshold, figures in (
        (0.7, result.summary.value),
        (0.3, result.thresholds.loc[0.3]),
    ):
        predicted = scores >= threshold
        ratio = demographic_parity_ratio(y, predicted, sensitive_features=group)
        assert figures.precision == pytest.approx(precision_score(y, predicted))
        assert figures.demographic_parity_ratio == pytest.approx(ratio)
    value, low, high = result.metrics["demographic_parity_ratio"]
    assert low < value < high == 1
