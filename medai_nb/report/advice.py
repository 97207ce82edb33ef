"""What the melanoma page tells a person, from a row of `predict`."""

from collections.abc import Mapping
from typing import Any

DISCLAIMER = (
    "This is research software and no diagnosis. See a doctor about any spot that changes, bleeds or worries you."
)
PHOTO_ADVICE = {
    "blurred": "The photo is blurred. Hold the camera still, let it focus on the spot, and try again.",
    "hazy": "The photo is hazy. Clean the lens and try again.",
    "too_bright": "The photo is too bright. Move out of direct light, turn the flash off, and try again.",
    "too_dark": "The photo is too dark. Add even light and try again.",
    "unfamiliar": "The photo is unlike those that the model learnt from.",
}
KIND_ADVICE = {
    "dermoscopy": "It needs a dermoscopy image with one spot in the middle.",
    "phone": "It needs a close phone photo with one spot in the middle.",
}
RISK_ADVICE = {
    "high": "This looks like lesions that needed treatment. Have a doctor look at it soon.",
    "moderate": "The model cannot rule out a skin cancer. Have a doctor look at it.",
    "not ruled out": "The model saw nothing suspect, but it has not been tested enough on this skin type, or the skin "
    "type is unknown. It cannot call the risk low.",
    "low": "This looks like harmless lesions. The model does miss some cancers, so keep an eye on it.",
}


def assessment(row: Mapping[str, Any], fitted: Mapping[str, Any]) -> dict[str, Any]:
    """A photo that cannot be judged gets advice and nothing else."""
    answer = {"photo": row["photo"], "disclaimer": DISCLAIMER, "note": row.get("note", "")}
    if row["photo"] != "usable":
        return answer | {"advice": f"{PHOTO_ADVICE[row['photo']]} {KIND_ADVICE[fitted['photo_kind']]}"}
    chances = sorted(((row[f"p_{name}"], name) for name in fitted["classes"]), reverse=True)
    return answer | {
        "risk": row["risk"],
        "advice": RISK_ADVICE[row["risk"]],
        "melanoma_probability": row["p_melanoma"],
        "validation_prevalence": fitted["prevalence"],
        "diagnoses": [{"name": name, "probability": chance} for chance, name in chances[:3] if chance > 0],
    }
