"""LeNet on rotated digits."""

from typing import Any

import look
import numpy as np
import pandas as pd
from images import rotated, squares
from internals import INK
from matplotlib.figure import Figure
from scipy.special import softmax

import ppl_compare as pc
from ppl_compare import plotting

CAPTION = f"""Above: the first test image of the digit 1, at twelve rotations. The marks are 100
dropout draws of the softmax's inputs and outputs for the four most probable classes, and the
predicted class is printed above each rotation. Below, left and middle: the error rate and mean
uncertainty on 2,000 test digits at each rotation. Below, right: the error rate on what remains of
all 10,000 upright test digits after the most uncertain are referred to a person. Plain entropy is
the entropy of the softmax output under weight averaging. {look.SEEDS}"""
CLASS_COLOURS = ("#0072B2", "#D55E00", "#009E73", INK)
MEASURES = {
    "entropy": {"color": plotting.colour("dropout"), "marker": "s"},
    "mutual information": {"color": "#CC79A7", "marker": "D"},
    "plain entropy": {"color": INK, "marker": "x"},
}


def draw(referral: pd.DataFrame, one: pd.DataFrame, rotation: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(look.PAGE, 4.6), layout="constrained")
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=(1.3, 1))[:, 0]
    _one_digit(above.subplots(2, 2, sharex=True, height_ratios=(6, 1)), one)
    errors, doubt, kept = below.subplots(1, 3)
    rotation["error"] = 100 * (1 - rotation["accuracy"])
    referral["error"], referral["share"] = (
        100 * (1 - referral["accuracy"]),
        100 * referral["referred"],
    )
    look.over_seeds(errors, rotation, "angle", "error", **MEASURES["entropy"])
    for name, marks in MEASURES.items():
        rows = referral[referral["measure"] == name].drop(columns="converged")
        look.over_seeds(kept, rows, "share", "error", label=f"by {name}", **marks)
        if (column := name.replace(" ", "_")) in rotation:
            look.over_seeds(doubt, rotation, "angle", column, label=name, **marks)
    for ax, title in ((errors, "errors, %"), (doubt, "mean uncertainty, nats")):
        ax.set(xlabel="rotation, degrees", ylabel=title, xticks=range(0, 181, 45), ylim=(0, None))
    kept.set(xlabel="cases referred, %", ylabel="errors among the rest, %")
    doubt.set_ylim(0, 1.45 * doubt.get_ylim()[1])
    doubt.legend(loc="upper left")
    kept.legend()
    return figure


def _one_digit(axes: Any, one: pd.DataFrame) -> None:
    logits = one.filter(regex=r"^\d+$")
    outputs = pd.DataFrame(softmax(logits, axis=1), columns=logits.columns)
    mean = outputs.groupby(one["angle"]).mean()
    image = pc.load_data(one["dataset"].iloc[0]).x[one["row"].iloc[:1]]
    panels = {"softmax input": logits, "softmax output": outputs}
    for (ax, strip), (title, values) in zip(axes.T, panels.items(), strict=True):
        for place, name in enumerate(sorted(mean.max().nlargest(len(CLASS_COLOURS)).index)):
            x, colour = one["angle"] + 2 * (place - 1.5), CLASS_COLOURS[place]
            ax.scatter(x, values[name], 9, colour, marker="_", lw=0.6, alpha=0.3)
            ax.plot([], [], "s", color=colour, label=f"class {name}")
        for angle, predicted in mean.idxmax(axis=1).items():
            picture, extent = squares(rotated(image, angle))[0], (angle - 5, angle + 5, 0, 1)
            strip.imshow(picture, "gray_r", extent=extent, aspect="auto")
            ax.text(angle, 1.02, predicted, transform=ax.get_xaxis_transform(), ha="center")
        ax.set(ylabel=title, xlim=(-6, mean.index.max() + 6))
        strip.set(yticks=[], xticks=np.array(mean.index), xlabel="rotation, degrees")
        strip.spines["left"].set_visible(False)
    axes[0, 0].figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4
    )


def tables(referral: pd.DataFrame, _: pd.DataFrame, rotation: pd.DataFrame) -> dict:
    kept = (100 * referral.set_index(["measure", "referred"])["accuracy"]).groupby(level=[0, 1])
    accuracy = kept.apply(look.spread).unstack().rename(columns=lambda share: f"{100 * share:g}%")
    columns = {
        "accuracy": "accuracy",
        "entropy": "entropy",
        "mutual_information": "mutual inf.",
        "errors_that_look_sure": "sure errors",
        "auroc_entropy": "AUROC, entropy",
        "auroc_mutual_information": "AUROC, mut. inf.",
        "auroc_plain_entropy": "AUROC, plain",
    }
    by_angle = rotation.groupby("angle")[[*columns]].agg(lambda values: look.spread(values, 3))
    return {
        """Accuracy, in %, on the upright test digits that remain after each percentage of them is
        referred to a person. Means over three seeds, with standard errors.""": (
            accuracy.reset_index()
        ),
        """The first 2,000 test digits, by rotation in degrees. Uncertainties are in nats. Sure
        errors are the fraction of errors whose softmax output is above 0.9. AUROC measures how well
        an uncertainty separates errors from correct answers; plain is the entropy under weight
        averaging.""": (by_angle.rename(columns=columns).reset_index()),
    }
