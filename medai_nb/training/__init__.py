"""Backbones, batch augmentation, the fastai learner, checkpoints and devices."""
