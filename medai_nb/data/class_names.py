"""What the names of classes plainly say: which is the illness, and in which order they go."""

import re
from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pandas as pd

from medai_nb.data.words import plain, words

MOST_GRADES = 20
_HEALTHY = re.compile(
    "0|false|n|no|none|neg|negative|absent|normal|healthy|well|benign|control|clear|harmless|nevus|naevus|nv|mole|"
    "uninfected|unaffected|unremarkable|intact"
)
_ILL = re.compile("1|true|y|yes|pos|positive|present|abnormal|unhealthy|ill|sick|malignant|diseased?|pathologic(al)?")
_DENIED_ILLNESS = re.compile("no[nt]?(cancer(ous)?|tumou?r|malignant|diseased?|infected|fractured?|demented|findings?)")
_MOLE = re.compile("na?evus|nv|mole")  # harmless beside a melanoma, but a finding beside none
_LEADING_NUMBER = r"^\d+[\W_]*(?=[^\W\d_])"  # as in 0_normal
_FILLER = {"class", "image", "images", "case", "cases", "eye", "eyes", "patient", "patients", "tissue", "cells"}
_SCALES = (
    "no non none normal healthy doubtful minimal verymild mild moderate severe proliferative proliferate",
    "no none normal low mid medium intermediate high",
    "0 i ii iii iv v vi",
)
_GRADED = re.compile("(dr|npdr|demented|dementia)$")  # the illness, after its grade
_GRADE_WORDS = {"grade", "grading", "level", "severity", "stage", "score", "rads", "birads", "kl", "isup"}


def positive_of(classes: Sequence[str], heading: str = "") -> str:
    """Of two classes, the one to look for; "" unless their names leave no doubt."""
    if len(classes) != 2:
        return ""
    if set(classes) in ({"+", "-"}, {"1", "-1"}):
        return min(classes, key=lambda name: "-" in name)
    for name, other in permutations(classes):
        if _denies(name, other):  # "no tumour" is health, but "not normal" is not
            subject = "".join(word for word in words(other) if word not in _FILLER)
            return name if _HEALTHY.fullmatch(subject) and not _MOLE.fullmatch(subject) else other
    shared = set(words(classes[0])) & set(words(classes[1])) | _FILLER
    own = [[word for word in words(re.sub(_LEADING_NUMBER, "", name)) if word not in shared] for name in classes]
    signs, names = list(map(_sign, own)), list(map("".join, own))
    if signs[0] == signs[1] or ("1" in names and 0 in signs):  # 1 and 2 are codes
        return ""
    is_answer = all(re.fullmatch("[01yn]|true|false|yes|no", name) for name in names)
    asks_for_health = is_answer and _HEALTHY.fullmatch(plain(heading).removeprefix("is"))
    return classes[int(np.argmin(signs) if asks_for_health and not _MOLE.search(plain(heading)) else np.argmax(signs))]


def _denies(name: str, other: str) -> bool:
    """Whether it is the whole of the other name with a no in it, as CT_NonCOVID is of CT_COVID."""
    name, other = (plain(re.sub(_LEADING_NUMBER, "", one)) for one in (name, other))
    others = {other, other.replace("with", "")} - {""}
    return any(
        name[: found.start()] + name[found.end() :] in others
        for denial in ("no", "non", "not", "without", "free")
        for found in re.finditer(denial, name)
    )


def _sign(own_words: Sequence[str]) -> int:
    """-1 for a name of health, 1 for one of illness, and else 0."""
    name = "".join(own_words)
    if _HEALTHY.fullmatch(name) or _DENIED_ILLNESS.fullmatch(name) or [*own_words[:1]] in (["no"], ["without"]):
        return -1
    return int(bool(_ILL.fullmatch(name)))


def says_grades(heading: str) -> bool:
    return bool(_GRADE_WORDS & set(words(heading))) or plain(heading).endswith(("grade", "score", "stage"))


def as_numbers(classes: Sequence[str]) -> np.ndarray | None:
    numbers = pd.to_numeric(pd.Series(classes, dtype=object).str.replace(",", "."), errors="coerce").to_numpy(float)
    return None if np.isnan(numbers).any() else numbers


def grade_order(classes: Sequence[str], are_grades: bool) -> list[str]:
    """From the lowest up, or nothing. Bare numbers have an order only if they are known to be grades."""
    shared = set.intersection(*(set(words(name)) for name in classes)) if len(classes) > 1 else set()
    own = ["".join(word for word in words(name) if word not in shared) for name in classes]
    are_grades = are_grades or bool(shared & _GRADE_WORDS)
    for scale in map(str.split, _SCALES[: None if are_grades else -1]):
        for names in (own, [_GRADED.sub("", plain(re.sub(_LEADING_NUMBER, "", name))) for name in classes]):
            if set(names) <= set(scale):
                return [name for _, name in sorted(zip(map(scale.index, names), classes, strict=True))]
    numbers = as_numbers(own if shared & _GRADE_WORDS else classes)
    if not are_grades or numbers is None or len(classes) > MOST_GRADES:
        return []
    if np.ptp(numbers) < 10:  # a grade that no image has still counts as a step
        steps = [str(grade) for grade in range(int(numbers.min()), int(numbers.max()) + 1)]
        if set(classes) <= set(steps):
            return steps
    return [classes[place] for place in numbers.argsort()]
