"""An exported program as ONNX that gives the same answers."""

import importlib.util
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cllight.autograd.intercept import Intercept
from cllight.data.images import Framing
from cllight.errors import CllightError, require
from cllight.learner.destinations import ONNX_PRODUCER

OPSET = 18
MOST_BYTES = 2**31  # of a protocol buffer
TOLERANCE = 2e-3  # on a probability
Sample = tuple[Tensor, Tensor]  # images and their probabilities


def require_packages() -> None:
    missing = [name for name in ("onnx", "onnxscript", "onnxruntime") if not importlib.util.find_spec(name)]
    require(not missing, f"writing ONNX needs {', '.join(missing)}: pip install 'cllight[onnx]', or export to .pt2")


def with_portable_resizing(framing: Framing) -> Framing:
    def portable(images: Tensor) -> Tensor:
        with Intercept({F.interpolate: resize}):
            return framing(images)

    return portable


def with_portable_distances(logits: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """ONNX has no ``cdist``, on which nearest-mean rules rest."""

    def distances(x1: Tensor, x2: Tensor, p: float = 2.0, *_: object, **__: object) -> Tensor:
        return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, dim=-1)

    def portable(inputs: Tensor) -> Tensor:
        with Intercept({torch.cdist: distances}):
            return logits(inputs)

    return portable


def resize(input: Tensor, size: Sequence[int], mode: str, **_: object) -> Tensor:
    """torch's antialiased resizing of uint8 images, as two matrix products.

    ONNX's own Resize neither rounds nor clips between the two passes, and runtimes differ in it.
    """
    x = input.float()
    for wanted in reversed(size):  # the width first
        x = (x @ _resampling(x.shape[3], wanted, mode) + 0.5).floor().clamp(0, 255).mT
    return x.to(torch.uint8)


def _resampling(inputs: int, outputs: int, mode: str) -> Tensor:
    """inputs × outputs: each input pixel's share in each output pixel."""
    sources, targets = (torch.arange(count).double() + 0.5 for count in (inputs, outputs))
    step = (sources[-1] + 0.5) / (targets[-1] + 0.5)
    distance = (sources[:, None] - step * targets).abs() / step.clamp_min(1)
    near = distance.clamp_max(1)
    if mode == "bilinear":
        weights = 1 - near
    else:  # Keys' cubic with a = −½; each piece is zero at the ends of its range
        far = distance.clamp(1, 2)
        weights = (1.5 * near - 2.5) * near * near + 1 + ((2.5 - 0.5 * far) * far - 4) * far + 2
    weights = weights / weights.sum(0)
    # torch keeps them as 16-bit integers, with as many binary places as the largest leaves room for, up to 22.
    powers = torch.tensor([2.0**places for places in range(23)], dtype=torch.float64)
    unit = (powers * (weights.max() * powers + 0.5 < 2**15)).max()
    return (weights.sign() * (weights.abs() * unit + 0.5).floor() / unit).float()


def converted(program: torch.export.ExportedProgram, metadata: Mapping[str, str]) -> bytes:
    size = sum(tensor.nbytes for tensor in program.state_dict.values())
    require(size < 0.99 * MOST_BYTES, "this network is over the 2 GB that one ONNX file holds; export to .pt2")
    try:
        with warnings.catch_warnings(action="ignore"):
            logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # ``library_call`` puts it back
            result = torch.onnx.export(
                program, input_names=["images"], output_names=["probabilities"], opset_version=OPSET, verbose=False
            )
    except Exception as error:
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise CllightError(f"this network has no ONNX form ({reason}); export to .pt2") from error
    assert result
    axes = zip(result.model.graph.inputs[0].shape or (), ("batch", None, "height", "width"), strict=True)
    result.rename_axes({str(axis): name for axis, name in axes if name and not isinstance(axis, int)})
    for node in result.model.graph.all_nodes():
        node.metadata_props.clear()  # the exporter's notes for debugging
    result.model.producer_name, result.model.producer_version = ONNX_PRODUCER, None
    result.model.metadata_props.update(metadata)
    return result.model_proto.SerializeToString()


@torch.no_grad()
def samples(model: Callable[[Tensor], Tensor], shape: Sequence[int] | None = None) -> list[Sample]:
    """Blotchy pictures, of ``shape`` or else wide and tall, in batches of other sizes than the one traced."""
    random = torch.Generator().manual_seed(0)
    channels, sizes = (shape[0], [tuple(shape[1:])] * 2) if shape else (3, [(301, 420), (45, 30)])
    blotches = (torch.randint(256, (count, channels, 5, 5), generator=random, dtype=torch.uint8) for count in (1, 3))
    pictures = map(F.interpolate, blotches, sizes)
    return [(images, model(images)) for images in pictures]


def require_same_answers(content: bytes, expected: list[Sample]) -> None:
    """The translation is made operator by operator, for networks that cllight has never seen."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        found = [torch.from_numpy(session.run(None, {"images": images.numpy()})[0]) for images, _ in expected]
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise CllightError(f"ONNX Runtime cannot run this network ({reason}); export to .pt2") from error
    for ours, (_, theirs) in zip(found, expected, strict=True):
        same = ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=0, atol=TOLERANCE)
        require(same, "as ONNX this network gives other answers than it does in PyTorch; export to .pt2")
