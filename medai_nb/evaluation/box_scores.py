"""Out-of-fold outputs of radiographs, lined up with the truth: the six APs, and what each step adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from medai_nb.data.radiographs import Radiographs
from medai_nb.evaluation.intervals import Bounded, Metric, Score, difference, estimate
from medai_nb.evaluation.precision import box_ap, class_ap
from medai_nb.evaluation.verdicts import CLASS_PROBABILITIES, MemberOutputs, Verdict, verdict_table
from medai_nb.io.boxes import STUDY_CLASSES, parse_opacities
from medai_nb.models.saved import SavedMember
from medai_nb.presets.siim_covid import CovidMember


def gather(members: Sequence[SavedMember], data: Radiographs, column: str = "opacities") -> dict[int, MemberOutputs]:
    """By row of the data, in order, what the members of its own fold said."""
    ids, outputs = pd.Index(data.cases["id"]), {}
    for member in members:
        oof = member.oof.set_index("id")
        answers = oof[column].map(parse_opacities) if "detector" in member.spec else oof[CLASS_PROBABILITIES].to_numpy()
        for row, answer in zip(ids.get_indexer(oof.index).tolist(), answers, strict=True):
            if row not in outputs:
                outputs[row] = MemberOutputs(data.cases["study"].iat[row], [])
            if "detector" in member.spec:
                outputs[row].boxes.append((member.name, answer))
            else:
                outputs[row].classes[member.name] = answer
    return dict(sorted(outputs.items()))


def average(metrics: Sequence[Metric]) -> Metric:
    """The mean of several APs."""
    kinds = [kind for metric in metrics if isinstance(metric, Bounded) for kind in metric.kinds]
    return Bounded(lambda counts: sum(metric(counts) for metric in metrics) / len(metrics), kinds)


def class_metrics(cases: pd.DataFrame, truth: Sequence[np.ndarray], verdicts: Sequence[Verdict]) -> dict[str, Metric]:
    """Each class's AP, and their mean if all six were predicted. A study counts once, by its first image."""
    clear, none = np.array([(len(boxes) == 0, verdict.none) for boxes, verdict in zip(truth, verdicts, strict=True)]).T
    metrics = {"opacity_ap": box_ap(truth, [verdict.boxes for verdict in verdicts]), "none_ap": class_ap(clear, none)}
    classes = np.array([verdict.classes for verdict in verdicts if verdict.classes is not None])
    if len(classes) < len(verdicts):
        return metrics
    first = ~cases["study"].duplicated().to_numpy()
    for number, name in enumerate(STUDY_CLASSES):
        metrics[f"{name}_ap"] = class_ap(cases["label"] == number, classes[:, number], first)
    return {"map": average(list(metrics.values()))} | metrics


@dataclass(frozen=True)
class ScoredRadiographs:
    """`verdicts` go with `outputs`, in order. `unboxed` has a column per detector: its own probability of `none`."""

    data: Radiographs
    outputs: Mapping[int, MemberOutputs]
    verdicts: Sequence[Verdict]
    unboxed: pd.DataFrame

    @cached_property
    def cases(self) -> pd.DataFrame:
        return self.data.as_labelled(list(self.outputs)).reset_index(drop=True)

    @cached_property
    def truth(self) -> list[np.ndarray]:
        return [self.data.boxes[row] for row in self.outputs]

    @cached_property
    def clear(self) -> np.ndarray:
        return np.array([len(boxes) == 0 for boxes in self.truth])

    @cached_property
    def found(self) -> dict[str, list[np.ndarray]]:
        """The boxes of each detector that has read every image. Only those can be compared."""
        said = [dict(output.boxes) for output in self.outputs.values()]
        return {name: [own[name] for own in said] for name in said[0] if all(name in own for own in said)}

    def score(self, metric: Metric) -> Score:
        return estimate(metric, self.cases["group"].to_numpy())

    def oof(self, fold_of: np.ndarray) -> pd.DataFrame:
        """oof.csv: id, fold and true class, then the columns that `predict` gives."""
        table = verdict_table(self.cases, self.verdicts)
        table.insert(1, "fold", fold_of[list(self.outputs)])
        table.insert(2, "label", np.array(STUDY_CLASSES)[self.cases["label"]])
        return table

    def class_scores(self) -> dict[str, Score]:
        return {
            name: self.score(metric) for name, metric in class_metrics(self.cases, self.truth, self.verdicts).items()
        }

    def gains(self, from_one_view: Sequence[np.ndarray], twins: Mapping[str, str]) -> dict[str, Score]:
        """Paired differences, of the steps that ran. `twins` maps a member with pseudo labels to one without."""
        if not self.found:
            return {}
        fused, members = self._boxes("fused"), {name: box_ap(self.truth, own) for name, own in self.found.items()}
        pairs = {
            "opacity_ap_gain_from_tta": (fused, box_ap(self.truth, from_one_view)),
            "opacity_ap_gain_from_fusion": (fused, average(list(members.values()))),
            "opacity_ap_gain_from_rescoring": (self._boxes("boxes"), fused),
            "none_ap_gain_from_classifier": (self._none("none"), self._none("unboxed")),
        }
        if len(members) == 1:
            del pairs["opacity_ap_gain_from_fusion"]
        if self.verdicts[0].classes is None:
            del pairs["none_ap_gain_from_classifier"]
        for student, twin in twins.items():
            if {student, twin} <= members.keys():
                pairs["opacity_ap_gain_from_pseudo_labels"] = members[student], members[twin]
        return {name: self.score(difference(*pair)) for name, pair in pairs.items()}

    def member_table(self, members: Sequence[CovidMember], floors: Mapping[str, float]) -> pd.DataFrame:
        """A row per detector, as in the write-up."""
        known = {member.name: member for member in members}
        rows = {
            name: {
                **known[name].model_dump(include={"design", "image_size", "epochs"}),
                "opacity AP": str(self.score(box_ap(self.truth, found))),
                "none AP": str(self.score(class_ap(self.clear, self.unboxed[name].to_numpy()))),
                "floor": floors[name],
            }
            for name, found in self.found.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    def _boxes(self, field: str) -> Metric:
        return box_ap(self.truth, [getattr(verdict, field) for verdict in self.verdicts])

    def _none(self, field: str) -> Metric:
        return class_ap(self.clear, np.array([getattr(verdict, field) for verdict in self.verdicts]))
