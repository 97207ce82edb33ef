"""Draw the README's picture, docs/ideas.jpg, with the package's own helpers, on generated and public-domain images."""

from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch

from medai_nb import aptos, food, rsna_pe, siim_covid
from medai_nb.data.resize import squash
from medai_nb.demo import chest_ct, chest_xray
from medai_nb.demo.lesions import paint_lesion
from medai_nb.report.box_report import show_boxes

rng = np.random.default_rng(3)
slices = chest_ct.paint(chest_ct.invent_patient(rng, 30), rng)
window = rsna_pe.WSO()(torch.from_numpy(slices[15].astype(np.float32))[None, None])[0, 1].detach().numpy()
exposed = chest_xray.expose(rng, "typical")
film, clouds = (255 * exposed.pixels).astype(np.uint8), exposed.boxes / np.tile(exposed.pixels.shape[::-1], 2)
opinions = [
    (name, np.c_[clouds + rng.normal(0, 0.01, clouds.shape), rng.uniform(0.7, 1, len(clouds))]) for name in "ab"
]
coffee = squash(skimage.data.coffee()[:, 100:500], 224)

images = [
    aptos.preprocess(skimage.data.retina(), "clahe_l"),
    window,
    squash(film, 256),
    paint_lesion("melanoma", 2, rng),
]
titles = ["Even out the light", "Learn the CT window", "Fuse the boxes", "Add age and site", "Ask the model why"]
nothing = np.empty((0, 5))
banner = show_boxes([*images, coffee], titles, found=[nothing, nothing, siim_covid.fuse(opinions, {})], columns=5)
food.explain(timm.create_model("resnet18.a1_in1k", pretrained=True), coffee).draw(banner.axes[-1])
for axis, title in zip(banner.axes, titles, strict=True):
    axis.set_title(title, fontsize=11, color="black")
banner.save(Path(__file__).parents[1] / "docs" / "ideas.jpg")
