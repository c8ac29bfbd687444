"""The verdict that a report leads with: what the run is good for, and what to do next."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from onetake.evaluation.results import Evaluation
from onetake.evaluation.summary import labels, realism
from onetake.evaluation.summary.finding import Finding, Gravity

Tone = Literal["bad", "caution", "open", "good"]


class Alarm(str):
    """A sentence of a stage's summary that is grave enough for the top of the report."""


@dataclass(frozen=True)
class Headline:
    tone: Tone
    verdict: str
    advice: str
    checks: Mapping[str, tuple[Tone, str]] = field(default_factory=dict)  # by topic


_GRADES: dict[Gravity, tuple[Tone, str]] = {
    Gravity.FAILURE: ("bad", "clear faults"),
    Gravity.WEAKNESS: ("caution", "weaknesses"),
    Gravity.DOUBT: ("open", "not settled"),
    Gravity.GOOD: ("good", "no fault found"),
}
_COPIES: dict[str, tuple[Tone, str]] = {
    "too many": ("bad", "too many"),
    "unknown": ("caution", "unknown"),
    "few": ("good", "few or none flagged"),
}
_DO_NOT_SHARE = {
    "too many": "Do not share this model or its clips: too many look like copies of real ones.",
    "unknown": "Do not share this model or its clips yet: whether they copy real ones is unknown.",
}
# Where there are no figures of copies, as in an export of the first release, the summary tells.
_IN_SUMMARY = {"too many": "Too many generated clips look", "unknown": "Whether generated clips are copies"}
_EVALUATE = "`onetake evaluate` adds realism, label adherence and a screen for copies to this page."

TOKENIZER_ONLY = Headline(
    "open",
    "The tokenizer is trained. There is no generator yet.",
    "No generated clip can be sharper than the reconstructions below, so check that they keep what you need.",
)


def do_not_share(found: Evaluation) -> str | None:
    """The report's verdict, if that is what it says."""
    if found.copies:
        return _DO_NOT_SHARE.get(found.copies.verdict)
    stated = (kind for kind, words in _IN_SUMMARY.items() for each in found.summary if each.startswith(words))
    return found.verdict or _DO_NOT_SHARE.get(next(stated, "few"))


def before_evaluation(alarms: Sequence[Alarm], outdated: bool) -> Headline:
    state = "has changed since it was evaluated" if outdated else "has not been evaluated"
    if alarms:
        verdict = "Training showed signs of memorising, so generated clips may be copies of real ones."
        return Headline("caution", verdict, f"The model {state}. {_EVALUATE}")
    return Headline("open", f"The model is trained, but {state}.", f"Look at the clips below. {_EVALUATE}")


def after_evaluation(found: Evaluation, alarms: Sequence[Alarm]) -> Headline:
    """The gravest finding decides, as it leads the summary."""
    copies = found.copies.verdict if found.copies else "unknown"
    worst = {"Realism and variety": _worst(realism.findings(found))}
    if about_labels := list(labels.findings(found)):
        worst["Labels and usefulness"] = _worst(about_labels)
    checks = {"Copies of training clips": _COPIES[copies]}
    checks |= {topic: _GRADES[gravity] for topic, gravity in worst.items()}
    gravity = min(worst.values())
    tone = _GRADES[gravity][0]
    if copies == "too many":
        tone, verdict = "bad", _DO_NOT_SHARE[copies]
        advice = "Train on more clips, or try an earlier checkpoint. The closest pairs are shown below."
    elif copies == "unknown":
        tone = "bad" if tone == "bad" else "caution"
        verdict = _DO_NOT_SHARE[copies]
        advice = "The first of the findings below say why."
    elif gravity == Gravity.FAILURE:
        verdict = "The generated clips are not yet a stand-in for real ones."
        advice = "The findings below say where they fail. More clips or longer training may help."
    elif alarms:
        tone, verdict = "caution", "Few clips are flagged as copies, but training showed signs of memorising."
        advice = "Look at the closest pairs below before you share anything."
    elif gravity == Gravity.WEAKNESS:
        verdict = "The generated clips have weaknesses that can be measured."
        advice = "Judge by the findings below whether these matter for your use."
    elif gravity == Gravity.DOUBT:
        verdict = "No fault was shown, but the evidence is too thin to rule one out."
        advice = "The findings below say what could not be decided."
    else:
        verdict = "No fault was found in copies, realism or variety."
        advice = "These measures can miss what an expert sees. `onetake study` lets readers judge, blinded."
    return Headline(tone, verdict, advice, checks)


def _worst(findings: Iterable[Finding]) -> Gravity:
    """What was not measured is in doubt."""
    return min((gravity for gravity, _ in findings), default=Gravity.DOUBT)
