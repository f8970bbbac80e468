"""Any timm model as a body, trained whole."""

from typing import Any

from torch import Tensor, nn

from cllight.errors import CllightError


def create_timm_model(name: str, pretrained: bool, image_size: int | None = None, **options: Any) -> nn.Module:
    """The model without its head. One that works at a single size is made for ``image_size``."""
    import timm  # takes seconds, and most runs never need it

    try:
        published = timm.get_pretrained_cfg(name)
        if image_size and published and published.fixed_input_size:
            options.setdefault("img_size", image_size)
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except Exception as error:
        raise CllightError(f"cannot load the timm model {name}: {error}") from error


class Timm(nn.Module):
    """A timm model, trained whole at the size of the benchmark's images.

    Args:
        name: The model's name in timm.
        pretrained: Start from its published weights.
        options: Further arguments of ``timm.create_model``, such as ``img_size``.
    """

    def __init__(self, name: str = "resnet18", pretrained: bool = False, options: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.name, self.pretrained, self.options = name, pretrained, options or {}
        self.download = True  # off where saved weights will be loaded

    def build(self, shape: tuple[int, ...]) -> None:
        self.model = create_timm_model(
            self.name, self.pretrained and self.download, shape[-1], **{"in_chans": shape[0], **self.options}
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)
