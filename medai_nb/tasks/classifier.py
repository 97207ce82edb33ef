"""One image to one row of probabilities: the hooks of a network, and how it is trained and run."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import softmax

from medai_nb import distributed
from medai_nb.data.dataset import Images
from medai_nb.data.resize import Resize, squash
from medai_nb.errors import SettingsError
from medai_nb.fingerprints import KeyedByUse, fingerprint
from medai_nb.models.saved import Spec

if TYPE_CHECKING:  # torch loads only once a network is needed
    from torch import Tensor, nn

    from medai_nb.models.classifiers import Classifier, ImageFeatures
    from medai_nb.tasks.base import Ensemble
    from medai_nb.training.devices import Device
    from medai_nb.training.jobs import Job, Trained
    from medai_nb.training.learner import MemberLearner

WATCHED = 256  # validation images per epoch
SAVED_SETTINGS = {"arch", "image_size", "preprocess", "frozen", "pooling", "views", "dropout", "ridge", "attention"}


class ImageClassifier(KeyedByUse):
    """The half of an `ImageTask` that concerns one member. The methods down to `fit` are those to replace."""

    probe_metadata: ClassVar[Mapping[str, Any]] = {}  # a made-up row of it

    # Any RGB uint8 image and a size to size x size x 3. This is what is cached, and all members start from it.
    resize: ClassVar[Any] = staticmethod(squash)

    def preprocess(self, image: np.ndarray, method: str) -> np.ndarray:
        """A resized image to another of the same shape and type. `method` is the member's `preprocess` setting."""
        return image

    def augment(self, images: "Tensor", *rest: Any, spec: Spec) -> tuple["Tensor", ...]:
        """A training batch to a batch: float images (b, 3, h, w) from 0 to 255, then any metadata and the targets."""
        return images, *rest

    def spec(self, job: "Job") -> Spec:
        """Plain data that is saved with a member, and from which its network can be built again."""
        data = job.data
        spec = job.member.model_dump(include=SAVED_SETTINGS)
        spec |= {"frame_size": data.side, "levels": data.levels, "classes": data.classes}
        # Frozen members of one network share its features, so all of them compute the grid if one reads it.
        sharing = [one for one in job.settings.ensemble if one.arch == spec["arch"]] if spec["frozen"] else [job.member]
        spec["grid"] = any(getattr(one, "attention", False) for one in sharing)
        if job.warm_start:
            spec["arch"] = job.warm_start.spec["arch"]
        return spec | {"n_outputs": len(data.classes)}

    def model(self, spec: Spec) -> "nn.Module":
        """A timm backbone with `head` on it. Any module from images (b, 3, h, w) between 0 and 1 to logits will do.

        `spec["pretrained"]` is false when saved weights are about to be loaded.
        """
        return self._with_head(_backbone(spec), spec)

    def head(self, width: int, spec: Spec) -> "nn.Module":
        """From `width` features, and what `encode_metadata` gives, to `spec["n_outputs"]` logits."""
        from medai_nb.models.classifiers import LinearHead

        return LinearHead(width, spec["n_outputs"], spec)

    def encode_metadata(self, table: pd.DataFrame, spec: Spec, training: bool = False) -> tuple[np.ndarray, ...]:
        """The head's further inputs, each with a row per row of the table."""
        return ()

    def targets(self, data: Any, rows: np.ndarray, spec: Spec) -> tuple[np.ndarray, ...]:
        return (data.truth[rows],)

    def loss(self, logits: Any, *targets: "Tensor", spec: Spec) -> "Tensor":
        from torch.nn import functional

        return functional.cross_entropy(logits, targets[0])

    def decode(self, logits: np.ndarray, spec: Spec) -> np.ndarray:
        """(n, outputs) logits to (n, classes) probabilities."""
        return softmax(logits, axis=-1)

    def penalty(self, model: "Classifier", spec: Spec) -> "Tensor | float":
        """Of the weights. It is added to the loss."""
        return 0.0

    def fit(self, learn: "MemberLearner", job: "Job") -> None:
        """The training call."""
        learn.fit_in_two_phases(job.member)

    # Training

    def learner(self, job: "Job") -> "MemberLearner":
        """With a frozen member only the head learns, on the backbone's cached features."""
        import torch

        from medai_nb.models.classifiers import channels_first
        from medai_nb.tasks.image_loader import ImageLoader
        from medai_nb.training.learner import Loss, new_learner

        data, member, spec = job.data, job.member, self.spec(job)
        model = job.device.place(self.build(spec | {"pretrained": job.pretrained})).eval()
        if job.warm_start:
            job.warm_start.load_into(model.backbone, prefix="backbone.")
        inputs, metadata = self._inputs(job, model, spec), self.encode_metadata(data.cases, spec)
        for part, own in zip(metadata, self.encode_metadata(data.cases.iloc[job.train], spec, True), strict=True):
            part[job.train] = own

        def load(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
            if member.frozen:
                features = inputs[rows, rng.integers(member.views, size=len(rows)), model.columns]
                return features, *(part[rows] for part in metadata), *self.targets(data, rows, spec)
            # MixUp blends every input with weights that are shaped for images, so the metadata get as many axes.
            return inputs[rows], *(part[rows, :, None, None] for part in metadata), *self.targets(data, rows, spec)

        def activation(outputs: Any) -> "Tensor":
            logits = outputs[0] if isinstance(outputs, tuple) else outputs
            return torch.from_numpy(self.decode(logits.detach().cpu().double().numpy(), spec)).float()

        loss = Loss(lambda *batch: self.loss(*batch, spec=spec) + self.penalty(model, spec), activation, data.likeliest)
        train, valid = (ImageLoader(rows, load, data, bs=member.batch_size) for rows in (job.train, _scored(job)))
        if member.frozen:
            train.after_batch = valid.after_batch = lambda batch: (batch[0].float(), *batch[1:])
        else:
            train.after_batch = lambda batch: self.augment(channels_first(batch[0]), *batch[1:], spec=spec)
            valid.after_batch = lambda batch: (channels_first(batch[0]), *batch[1:])
        learning, where = (model.head, job.in_float32()) if member.frozen else (model, job)
        options = {"accumulate": member.accumulate, "lr": member.lr, "wd": member.weight_decay}
        learn = new_learner(where, learning, loss, train, valid, n_inputs=1 + len(metadata), **options)
        learn.network, learn.spec, learn.inputs = model, spec, inputs
        return learn

    def train_member(self, job: "Job") -> "Trained":
        from medai_nb.training.features import batches
        from medai_nb.training.jobs import Trained
        from medai_nb.training.learner import train_resumably

        learn, rows = self.learner(job), _scored(job)
        history = self._solve(learn, job) if job.member.ridge else train_resumably(learn, job, self.fit, WATCHED)
        model, spec, cases = learn.network, learn.spec, job.data.cases.iloc[rows]

        def features_of(part: range) -> np.ndarray:
            inputs = learn.inputs[rows[part.start : part.stop]]
            return inputs if spec["frozen"] else self.features(model, spec, inputs, job.device)

        parts = batches(len(rows), spec["image_size"], job.device)
        features = np.concatenate(list(distributed.map_shared(features_of, parts)))
        probabilities = self.probabilities(model, spec, features, cases, job.device)
        oof = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in spec["classes"]])
        oof.insert(0, "id", cases["id"].to_numpy())
        oof["novelty"] = novelty(model, features, job.device)
        epochs = max(len(history) - job.member.head_epochs, 0)
        return Trained(model, spec, history, oof, "backbone." if spec["frozen"] else "", {"epochs": epochs})

    def _solve(self, learn: "MemberLearner", job: "Job") -> pd.DataFrame:
        """Fit a ridge head. That takes no epochs, so its history is empty."""
        from medai_nb.training.jobs import NO_HISTORY
        from medai_nb.training.ridge import fit_ridge_head

        def features_of(places: np.ndarray) -> np.ndarray:
            return learn.inputs[job.train[places], :, learn.network.columns].mean(1, dtype=np.float32)

        (targets, *more), groups = self.targets(job.data, job.train, learn.spec), job.data.cases["group"].to_numpy()
        if more:
            raise SettingsError("A ridge head learns one kind of target, and this task has several. Set ridge false.")
        fit_ridge_head(learn.model, features_of, targets, groups[job.train], partial(self.loss, spec=learn.spec))
        return NO_HISTORY

    def _inputs(self, job: "Job", model: "Classifier", spec: Spec) -> Any:
        """By row: the preprocessed images or, for a frozen member, the features of their views."""
        from medai_nb.training.features import cached_features

        data: Images = job.data
        if fingerprint(data.resize) != fingerprint(self.resize):
            raise SettingsError("The data were read with another `resize` than the task has. Read them again.")
        # With the method "none" there is usually nothing to compute, and a second copy on disk would be a waste.
        images = data.images.derive(self.preparation(spec), store=spec["preprocess"] != "none")
        if not spec["frozen"]:
            return images
        return cached_features(partial(model.backbone.views, count=spec["views"]), images, job.device)

    # Running

    def build(self, spec: Spec, backbone: Any = None) -> "Classifier":
        """What learns is copied: if a task kept one network for all folds, it would train on their validation cases."""
        from medai_nb.models.classifiers import Classifier, WholeNetwork

        model = self._with_head(backbone, spec) if backbone else self.model({"pretrained": False} | spec)
        if not spec["frozen"]:
            return deepcopy(model) if isinstance(model, Classifier) else WholeNetwork(deepcopy(model), spec)
        if not isinstance(model, Classifier):
            raise SettingsError("A `model` of your own has no backbone to freeze. Set frozen to False.")
        return Classifier(model.backbone, deepcopy(model.head), model.columns)

    def _with_head(self, backbone: Any, spec: Spec) -> "Classifier":
        from medai_nb.models.attention import AttentionHead
        from medai_nb.models.classifiers import Classifier, RidgeHead

        width = backbone.width
        if spec.get("attention"):
            head = AttentionHead(backbone.channels, lambda pooled: self.head(pooled, spec))
            return Classifier(backbone, head, slice(width, None))
        own = RidgeHead(width, spec["n_outputs"], spec) if spec.get("ridge") else self.head(width, spec)
        return Classifier(backbone, own, slice(width))

    def resize_for(self, spec: Spec) -> Resize:
        """For a task whose earlier releases resized in another way."""
        return self.resize

    def preparation(self, spec: Spec) -> Callable[[np.ndarray], np.ndarray]:
        """From a cached image to what this member's network takes."""
        return partial(self._prepare, spec["preprocess"], spec["image_size"])

    def _prepare(self, method: str, size: int, image: np.ndarray) -> np.ndarray:
        prepared = self.preprocess(image.copy() if len(image) == size else squash(image, size), method)
        if getattr(prepared, "shape", None) != (size, size, 3) or prepared.dtype != np.uint8:
            raise SettingsError(f"`preprocess` must return what it is given: a uint8 array of {size} x {size} x 3.")
        return prepared

    def features(self, model: "Classifier", spec: Spec, images: np.ndarray, device: "Device") -> np.ndarray:
        """(n, views, width) for prepared images. Frozen ones are rounded as their cache rounds them."""
        from medai_nb.training.features import in_batches

        features = in_batches(partial(model.backbone.views, count=spec["views"]), images, device)
        return features.astype(np.float16) if spec["frozen"] else features

    def probabilities(
        self, model: "Classifier", spec: Spec, features: np.ndarray, table: pd.DataFrame, device: "Device"
    ) -> np.ndarray:
        """The mean over the views. The head is small, so it always runs in float32."""
        metadata, exact = self.encode_metadata(table, spec), device.in_float32()
        views = features[..., model.columns].swapaxes(0, 1)
        logits = [exact.infer(model.head, one.astype(np.float32), *metadata) for one in views]
        return np.mean([self.decode(one.astype(float), spec) for one in logits], axis=0)

    def run_members(
        self, ensemble: "Ensemble", images: Sequence[np.ndarray] | np.ndarray, table: pd.DataFrame
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each member's probabilities for resized images, averaged over its folds, and the images' mean novelty.

        `table` has a row of metadata per image. Members that share a frozen backbone run it once.
        """
        prepared: dict[tuple[str, int], np.ndarray] = {}
        features: dict[tuple[Any, ...], np.ndarray] = {}
        by_name: dict[str, list[np.ndarray]] = {}
        novelties, device = [], ensemble.device
        for name, _, spec, model in ensemble.members:
            if (look := (spec["preprocess"], spec["image_size"])) not in prepared:
                prepared[look] = np.stack(list(map(self.preparation(spec), images)))
            if (source := (id(model.backbone), look, spec["views"])) not in features:
                features[source] = self.features(model, spec, prepared[look], device)
            by_name.setdefault(name, []).append(self.probabilities(model, spec, features[source], table, device))
            novelties.append(novelty(model, features[source], device))
        return {name: np.mean(folds, axis=0) for name, folds in by_name.items()}, np.mean(novelties, axis=0)

    def probe(self, model: Any, spec: Spec) -> np.ndarray:
        """A few features and the log probabilities for a seeded, blotchy picture with a black border."""
        from medai_nb.training.devices import EXACT

        blotches = np.pad(np.random.RandomState(0).randint(30, 256, (12, 16, 3), np.uint8), ((1, 1), (2, 2), (0, 0)))
        image = self.preparation(spec)(self.resize_for(spec)(blotches.repeat(16, 0).repeat(16, 1), spec["frame_size"]))
        features = EXACT.infer(partial(model.backbone.views, count=1), image[None])
        answers = self.probabilities(model, spec, features, pd.DataFrame(dict(self.probe_metadata), index=[0]), EXACT)
        return np.r_[features[0, 0, :16], np.log(np.abs(answers[0]) + 0.01)]


def novelty(model: "Classifier", features: np.ndarray, device: "Device") -> np.ndarray:
    """How unlike the training images each image is; 0 for a head that keeps no statistics of them."""
    measure: Any = next((part.novelty for part in model.head.modules() if hasattr(part, "novelty")), None)
    first_view = np.array(features[:, 0, model.columns])
    return device.in_float32().infer(measure, first_view) if measure else np.zeros(len(features))


def _scored(job: "Job") -> np.ndarray:
    """The validation rows, without outside cases."""
    return job.valid[job.data.cases["scored"].to_numpy()[job.valid]]


def _backbone(spec: Spec) -> "ImageFeatures":
    import torch

    from medai_nb.models.classifiers import ImageFeatures

    arguments = spec["arch"], spec["image_size"], spec["pooling"], spec["pretrained"], spec.get("grid", False)
    if not spec["frozen"]:
        return ImageFeatures(*arguments)
    # The same network for every fold, so that they share its features. The job's random numbers are left alone.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return _downloaded_backbone(*arguments) if spec["pretrained"] is True else ImageFeatures(*arguments)


@lru_cache(maxsize=4)
def _downloaded_backbone(*arguments: Any) -> "ImageFeatures":
    from medai_nb.models.classifiers import ImageFeatures

    return ImageFeatures(*arguments)
