"""LeNet with MC dropout on MNIST: does its uncertainty follow rotation, and error?

The settings are the paper's, but for the optimiser, which is the package's Adam.
"""

import warnings
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from claims import Claim, report
from harness import Study, main
from images import digit_sets, rotated
from internals import sharing_the_machine
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import ppl_compare as pc

DRAWS = 100
ANGLES = range(0, 181, 15)  # clockwise, for many digits
ONE_DIGITS_ANGLES = range(0, 120, 10)
ROTATED_ROWS = 2_000
REFERRED = (0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)  # shares of the cases, handed to a person
SURE = 0.9  # a softmax output that would pass for confidence
DOUBTING_DRAWS = 0.1  # the share of draws that must give such a class less than a half
QUICK_MODEL = pc.Model([8], conv=[{"channels": 2, "kernel": 3, "pool": 2}])
Tables = tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]


def trial(seed: int, steps: int, quick: bool) -> Tables:
    train, test = digit_sets(quick)
    model = QUICK_MODEL if quick else pc.Model.load("lenet")
    options = {"drop_rate": [*[0] * (len(model.conv) + 1), 0.5], "batch_size": 64, "restarts": 1}
    with sharing_the_machine():
        fit = pc.fit(model, train, "dropout", seed=seed, max_steps=steps, draws=DRAWS, **options)
        labels, some = test.y.ravel(), slice(ROTATED_ROWS)
        upright = cases(fit, test.x, labels)
        turned = {a: cases(fit, rotated(test.x[some], a), labels[some]) for a in ANGLES}
        tables = (
            pd.DataFrame([*referrals(upright)]),
            pd.DataFrame([{"angle": a, **summary(own)} for a, own in turned.items()]),
            scatter(fit, test),
        )
    facts = {"seed": seed, "steps": fit.record.settings["steps"], "converged": fit.converged}
    return tables[0].assign(**facts), tables[1].assign(seed=seed), tables[2]


def cases(fit: pc.Posterior, x: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """For each image: whether it is read rightly, and the doubts. Plain is by averaged weights."""
    with warnings.catch_warnings():
        # Training is cut short on purpose, and the table records that.
        warnings.filterwarnings("ignore", "These predictions use an unconverged fit")
        mixture, plain = fit.predict(x), fit.weight_average().predict(x)
    probabilities = plain.filter(regex="^p_").to_numpy()
    outputs = softmax(fit.functions(x).to_numpy()[0], axis=-1)
    drawn = outputs[:, np.arange(len(x)), probabilities.argmax(axis=1)]
    return pd.DataFrame(
        {
            "right": mixture["label"] == labels,
            "plain_right": plain["label"] == labels,
            "entropy": mixture["entropy"],
            "mutual information": mixture["mutual_information"],
            "plain entropy": plain["entropy"],
            "sure": probabilities.max(axis=1) > SURE,
            "doubted": (drawn < 0.5).mean(axis=0) >= DOUBTING_DRAWS,
        }
    )


def measures(table: pd.DataFrame) -> dict[str, tuple[pd.Series, pd.Series]]:
    """Each doubt, with the answers that go with it."""
    answers = {"entropy": "right", "mutual information": "right", "plain entropy": "plain_right"}
    return {name: (table[name], table[column]) for name, column in answers.items()}


def referrals(table: pd.DataFrame) -> list[dict]:
    """The accuracy on the cases that are kept, when the most doubtful are handed on."""
    return [
        {
            "measure": name,
            "referred": share,
            "accuracy": right[doubt.nsmallest(round((1 - share) * len(table))).index].mean(),
            "auroc": roc_auc_score(~right, doubt),
        }
        for name, (doubt, right) in measures(table).items()
        for share in REFERRED
    ]


def summary(table: pd.DataFrame) -> dict[str, float]:
    wrong = ~table["plain_right"]
    return {
        "accuracy": table["right"].mean(),
        "entropy": table["entropy"].mean(),
        "mutual_information": table["mutual information"].mean(),
        "errors_that_look_sure": table["sure"][wrong].mean(),
        "sure_but_doubted": table["doubted"][table["sure"]].mean(),
        **{
            f"auroc_{name.replace(' ', '_')}": roc_auc_score(~right, doubt)
            for name, (doubt, right) in measures(table).items()
        },
    }


def scatter(fit: pc.Posterior, test: pc.Dataset) -> pd.DataFrame:
    """Every draw of the softmax's inputs, for the first test image of a 1."""
    row = int(np.flatnonzero(test.y.ravel() == 1)[0])
    f = fit.functions(np.concatenate([rotated(test.x[[row]], a) for a in ONE_DIGITS_ANGLES]))
    table = f.isel(chain=0).assign_coords(point=[*ONE_DIGITS_ANGLES]).to_series().unstack("output")
    return table.rename_axis(["draw", "angle"]).reset_index().assign(dataset=test.name, row=row)


def claims(referral: pd.DataFrame, rotation: pd.DataFrame) -> Iterator[Claim]:
    kept = referral.query("measure == 'entropy'").set_index(["referred", "seed"])["accuracy"]
    upright = rotation.query("angle == 0").set_index("seed")
    turned = rotation.query("45 <= angle <= 135").groupby("seed").mean()
    areas = referral.groupby(["measure", "seed"])["auroc"].first()
    yield Claim("LeNet with MC dropout is accurate", "test accuracy, %", 100 * kept[0], low=99)
    yield Claim(
        "Uncertainty follows rotation",
        "mutual information at 45° to 135° over upright",
        turned["mutual_information"] / upright["mutual_information"],
        low=2,
    )
    yield Claim(
        "A high softmax output can hide high uncertainty",
        f"% of rotated digits with a softmax above {SURE} for which {DOUBTING_DRAWS:.0%} of the "
        "draws are under 0.5",
        100 * turned["sure_but_doubted"],
        low=5,
    )
    yield Claim(
        "Handing on the most uncertain cases pays",
        "% of the error rate removed by handing on 2%",
        100 * (kept[0.02] - kept[0]) / (1 - kept[0]),
        low=20,
    )
    yield Claim(
        "Control: dropout finds errors better than its averaged weights",
        "AUROC of its entropy less theirs, upright",
        areas["entropy"] - areas["plain entropy"],
        low=0,
    )
    yield Claim(
        "Control: and on rotated digits",
        "the same, at 45° to 135°",
        turned["auroc_entropy"] - turned["auroc_plain_entropy"],
        low=0,
    )


def run(
    study: Study, steps: Annotated[int, typer.Option(help="The most, for each fit.")] = 11_200
) -> None:
    jobs = [(seed, 20 if study.quick else steps, study.quick) for seed in study.seeds]
    referral, rotation, one = zip(*study.each(trial, jobs), strict=True)
    study.write("digits", pd.concat(referral))
    study.write("digits_one", one[0])
    study.write("digits_rotated", pd.concat(rotation))
    report(study, "digits", claims(pd.concat(referral), pd.concat(rotation)))


if __name__ == "__main__":
    main(run)
