"""Keras with the TensorFlow backend, regardless of the user's Keras settings. A GPU is used if present."""

import os
from typing import Any

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# oneDNN logs a message at every start, and the XLA-compiled steps do not use it.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import keras
import tensorflow as tf

Tensor = Any
"""A TensorFlow tensor, or a NumPy array that converts to one."""

__all__ = ["Tensor", "keras", "tf"]
