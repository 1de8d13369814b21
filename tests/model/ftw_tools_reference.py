"""Run in ftw-tools' own environment: save a checkpoint with it, and its probabilities for one window."""

import sys

import lightning
import numpy as np
import rasterio
import torch
from ftw_tools.inference.inference import default_preprocess
from ftw_tools.inference.models import load_model_from_checkpoint
from ftw_tools.training.trainers import CustomSemanticSegmentationTask

image, checkpoint, probabilities = sys.argv[1:]
with rasterio.open(image) as file:
    pixels = default_preprocess({"image": torch.from_numpy(file.read(out_dtype="float32"))})["image"][None]
torch.manual_seed(0)
task = CustomSemanticSegmentationTask(
    "unet", "efficientnet-b3", in_channels=8, num_classes=3, class_weights=[0.1, 0.2, 0.7]
)
with torch.no_grad():
    # Real batch statistics, without which an untrained network's output is flat.
    for layer in task.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    task.train()(pixels)
trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
trainer.strategy.connect(task)
trainer.save_checkpoint(checkpoint)
with torch.no_grad():
    np.save(probabilities, load_model_from_checkpoint(checkpoint)[0].eval()(pixels).softmax(1)[0].numpy())
