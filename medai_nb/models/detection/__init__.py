"""One-class detectors of the YOLOv5 and VFNet families.

Inside this package a box is (left, top, right, bottom) in fractions of the image, and a batch of true boxes is
(images, most boxes, 4), padded with zeros.
"""
