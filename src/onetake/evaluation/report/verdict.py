"""The summary of an evaluation, and the verdict that a report leads with."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onetake.evaluation.copies.findings import copy_sentences
from onetake.evaluation.intervals import FEWEST_PATIENTS
from onetake.evaluation.report import Alarm, of_labels, of_realism
from onetake.evaluation.report.findings import Finding, Gravity
from onetake.evaluation.results import Evaluation

_DO_NOT_SHARE = {
    "too many": "Do not share this model or its clips: too many look like copies of real ones.",
    "unknown": "Do not share this model or its clips yet: whether they copy real ones is unknown.",
}
# Where there are no figures of copies, as in an export of the first release, the summary tells.
_IN_SUMMARY = {"too many": "Too many generated clips look", "unknown": "Whether generated clips are copies"}
_CURES = {
    "tokenizer": "More clips will not help. Raise `tokenizer.latent_channels` or `tokenizer.time_share`.",
    "generator": "Longer training or more clips may help.",
    None: "The lines below say where they fail.",
}


class Headline(NamedTuple):
    gravity: Gravity
    verdict: str
    advice: str


TOKENIZER_ONLY = Headline(
    Gravity.DOUBT,
    "The tokenizer is trained. There is no generator yet.",
    "No generated clip can be sharper than the reconstructions below, so check that they keep what you need.",
)


def topics(found: Evaluation) -> dict[str, list[Finding]]:
    """The findings of each that was judged. Its first one stands for it."""
    every = {
        "Realism": of_realism.findings(found),
        "Labels": of_labels.adherence(found),
        "Copies": list(_copies(found)),
        "Usefulness": of_labels.usefulness(found),
    }
    return {topic: findings for topic, findings in every.items() if findings}


def summarise(found: Evaluation) -> list[str]:
    """One line for each topic, the gravest first. Then their details, and what limits them."""
    judged = sorted(topics(found).values(), key=lambda findings: findings[0].gravity)
    findings = [*(each[0] for each in judged), *(detail for each in judged for detail in each[1:])]
    return [*(finding.sentence for finding in findings), *caveats(found)]


def caveats(found: Evaluation) -> Iterator[str]:
    if found.real_patients and found.real_patients < FEWEST_PATIENTS:
        yield "The real clips show only one or two patients, so every interval is too narrow."
    if found.reference == "train":
        yield "No clips are held out. Those in this comparison were trained on, which flatters the model."
    if found.reference == "val":
        yield "Training chose weights by the held-out clips, which flatters a little. `--fold` avoids that."
    if found.trained_against:
        yield "The model may have been trained to please this feature model. Give --features a ResNet."
    elif found.told and not found.has_fair_network:
        yield "No pretrained network looked at the frames, so a fault in their appearance could be missed."
    if found.usefulness_studies and not (found.copies and found.copies.verdict == "few"):
        yield "Copies among the synthetic clips would flatter their usefulness."


def do_not_share(found: Evaluation) -> str | None:
    """The report's verdict, if that is what it says."""
    if found.copies:
        return _DO_NOT_SHARE.get(found.copies.verdict)
    stated = (kind for kind, words in _IN_SUMMARY.items() for each in found.summary if each.startswith(words))
    return found.verdict or _DO_NOT_SHARE.get(next(stated, "few"))


def with_headline(found: Evaluation) -> list[str]:
    """The summary, after the verdict and its advice. A model that only had its speed measured has none."""
    if not (found.told or found.copies):
        return found.summary
    _, verdict, advice = after_evaluation(found)
    return [f"{verdict} {advice}", *found.summary]


def before_evaluation(alarms: Sequence[Alarm], stalled: Sequence[str], outdated: bool) -> Headline:
    """`stalled` are the stages whose error on held-out clips never fell."""
    state = "has changed since it was evaluated" if outdated else "has not been evaluated"
    advice = f"The model {state}. `onetake evaluate RUN` adds realism, labels, copies and usefulness here."
    if alarms:
        return Headline(Gravity.WEAKNESS, "Samples in training looked like copies of real clips.", advice)
    if stalled:
        return Headline(
            Gravity.WEAKNESS, f"Training went badly: the {stalled[0]}'s error did not fall.", advice
        )
    return Headline(Gravity.DOUBT, "Training ended with no sign of trouble.", advice)


def after_evaluation(found: Evaluation) -> Headline:
    """The gravest finding decides. That synthetic clips do not help a predictor is no fault in them."""
    leads = {topic: findings[0].gravity for topic, findings in topics(found).items()}
    if verdict := do_not_share(found):
        is_open = verdict == _DO_NOT_SHARE["unknown"]
        advice = "Train on more patients, or for less time. Look at the closest pairs under Copies."
        if is_open and not (found.copies and found.copies.is_within_luck):
            advice = "See why under Copies. The manual's page on the copy screen has the cure for each cause."
        return Headline(Gravity.PRIVACY, verdict, advice)
    if leads.get("Usefulness") == Gravity.DOUBT:
        del leads["Usefulness"]
    gravity = min(leads.values())
    verdict, advice = {
        Gravity.WEAKNESS: ("The generated clips have weaknesses.", "Judge whether they matter for your use."),
        Gravity.DOUBT: (
            "No fault was shown, but the evidence is too thin.",
            "The lines below say what is open.",
        ),
        Gravity.GOOD: (
            "No fault was found.",
            "An expert may still see one. `onetake study RUN` asks readers.",
        ),
    }.get(gravity, ("The generated clips are not yet a stand-in for real ones.", _CURES[None]))
    if leads["Realism"] <= Gravity.WEAKNESS and (network := of_realism.limiting_network(found)):
        advice = _CURES[network]
    return Headline(gravity, verdict, advice)


def _copies(found: Evaluation) -> Iterator[Finding]:
    if found.copies:
        gravity = Gravity.GOOD if found.copies.verdict == "few" else Gravity.PRIVACY
        yield from (
            Finding(gravity, each) for each in copy_sentences(found.copies, found.reference == "folder")
        )
    elif found.model_digest or found.reference:
        yield Finding(
            Gravity.PRIVACY, "Whether generated clips are copies is unknown: they could not be screened."
        )
