"""Rewrite a U-Net into an equivalent network with fewer operations."""

import torch
from segmentation_models_pytorch import Unet
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoderBlock
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from fieldseg.inference.weight_folding import fold_upsampling


class _FoldedBlock(nn.Module):
    """A decoder block that materializes neither the upsampled tensor nor its concatenation with the skip."""

    def __init__(self, block: UnetDecoderBlock, skip_channels: int) -> None:
        super().__init__()
        fused = fuse_conv_bn_eval(block.conv1[0], block.conv1[1])
        coarse, fine = fused.weight.data.split([fused.in_channels - skip_channels, skip_channels], dim=1)
        self.upsample = nn.ConvTranspose2d(coarse.shape[1], fused.out_channels, 4, stride=2, padding=1)
        self.upsample.weight.data = torch.from_numpy(fold_upsampling(coarse.numpy()))
        self.upsample.bias = fused.bias
        self.skip_kernel = nn.Parameter(fine.contiguous())
        self.conv2 = block.conv2

    def forward(
        self, coarse: torch.Tensor, height: int, width: int, skip_connection: torch.Tensor | None = None
    ) -> torch.Tensor:
        total = self.upsample(coarse)
        # An encoder whose stem has stride 4 gives a skip connection without channels.
        if skip_connection is not None and skip_connection.shape[1]:
            total = total + nn.functional.conv2d(skip_connection, self.skip_kernel, padding=1)
        return self.conv2(total.relu())


def fold_network(network: Unet) -> nn.Sequential:
    """Fold ``network`` in place, and append a softmax. Input sides must be multiples of 32."""
    skip_channels = [*network.encoder.out_channels[-2:0:-1], 0]
    network.decoder.blocks = nn.ModuleList(map(_FoldedBlock, network.decoder.blocks, skip_channels, strict=False))
    return nn.Sequential(network, nn.Softmax(dim=1)).eval()
