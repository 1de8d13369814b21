"""The training loop: seeded, resumable, with mixed precision and an exponential moving average of the weights."""

import copy
import io
import math
import time
from pathlib import Path

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from fieldseg.execution.progress import Stage, create_progress_bar
from fieldseg.storage.atomic_write import write_atomically
from fieldseg.storage.outputs import translate_write_errors
from fieldseg.training.losses import Forward, StepLoss
from ma3.devices import has_native_bf16, select_device

_CHECKPOINT_INTERVAL_S = 30.0
_LOG_INTERVAL_STEPS = 50
_WEIGHT_DECAY = 0.03
# Fractions of the schedule. The second is the time constant of the moving average.
_WARMUP_FRACTION, _AVERAGED_FRACTION = 0.02, 1 / 30


def create_forward(network: torch.nn.Module, device: torch.device, *, compiled: bool = False) -> Forward:
    """Move ``network`` to ``device``, and wrap it to run in mixed precision where that is faster."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    module = torch.compile(network, dynamic=False) if compiled else network
    mixed_precision = has_native_bf16(device)

    def compute_logits(inputs: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed_precision):
            logits = module(inputs.contiguous(memory_format=torch.channels_last))
        return logits.to(torch.float32, memory_format=torch.contiguous_format)

    return compute_logits


def train_network(
    network: torch.nn.Module,
    compute_loss: StepLoss,
    *,
    steps: int,
    learning_rate: float,
    checkpoint: Path,
    encoder_learning_rate: float | None = None,
    compiled: bool = False,
    time_limit_s: float = math.inf,
) -> torch.nn.Module:
    """Train with a cosine schedule, resuming from ``checkpoint`` if it exists. Return the averaged network.

    If ``steps`` would take longer than ``time_limit_s``, the schedule is compressed to end at that time.
    """
    deadline = time.monotonic() + time_limit_s
    device = select_device()
    forward = create_forward(network.train(), device, compiled=compiled)
    average = copy.deepcopy(network).eval()
    averaged_tensors, current_tensors = (
        [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
        for module in (average, network)
    )
    optimizer = _create_optimizer(network, learning_rate, encoder_learning_rate or learning_rate)
    components: dict[str, torch.nn.Module | torch.optim.Optimizer]
    components = {"network": network, "average": average, "optimizer": optimizer}
    first_step, progress = 0, 0.0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device, weights_only=True)
        first_step, progress = state["step"], state.get("progress", state["step"] / steps)
        for name, component in components.items():
            component.load_state_dict(state[name])

    parameters, saved_time = list(network.parameters()), time.monotonic()
    loss_sum = torch.zeros((), device=device)
    with create_progress_bar(Stage("train", "Training"), steps, first_step) as bar:
        for step in range(first_step, steps):
            if progress >= 1:
                break
            factor = min(1.0, (progress + 1 / steps) / _WARMUP_FRACTION) * (1 + math.cos(math.pi * progress)) / 2
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * factor
            loss = compute_loss(forward, step)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 2.0)
            optimizer.step()
            loss_sum += loss.detach()
            bar.update()
            if step == first_step:
                # The first step includes the compilation.
                start_time, start_progress = time.monotonic(), progress
            time_fraction = (time.monotonic() - start_time) / max(deadline - start_time, 1e-9)
            last_progress = progress
            progress = max((step + 1) / steps, start_progress + (1 - start_progress) * time_fraction)
            decay = 1 - min(0.5, (progress - last_progress) / _AVERAGED_FRACTION)
            get_ema_multi_avg_fn(decay)(averaged_tensors, current_tensors, None)
            # Reading the loss waits for the device, so it is done rarely.
            if (step + 1) % _LOG_INTERVAL_STEPS == 0:
                bar.set_postfix_str(f"loss {loss_sum.item() / _LOG_INTERVAL_STEPS:.3f}", refresh=False)
                loss_sum.zero_()
            if time.monotonic() - saved_time >= _CHECKPOINT_INTERVAL_S or progress >= 1:
                state = {name: component.state_dict() for name, component in components.items()}
                checkpoint.parent.mkdir(parents=True, exist_ok=True)
                _save_checkpoint({"step": step + 1, "progress": progress, **state}, checkpoint)
                saved_time = time.monotonic()
    return average


def _create_optimizer(network: torch.nn.Module, learning_rate: float, encoder_rate: float) -> torch.optim.AdamW:
    """Biases and normalization layers have no weight decay."""
    groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        rate = encoder_rate if name.startswith("encoder.") else learning_rate
        groups.setdefault((rate, _WEIGHT_DECAY * (parameter.ndim > 1)), []).append(parameter)
    options = [{"params": group, "peak_lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()]
    return torch.optim.AdamW(options, learning_rate, betas=(0.9, 0.99), fused=True)


def _save_checkpoint(state: dict[str, object], path: Path) -> None:
    # torch.save's own error for a full disk omits the cause.
    torch.save(state, content := io.BytesIO())
    with translate_write_errors(path), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.getbuffer())
