"""The neural tangent kernel of any ``nn.Module``. Nothing here needs Lightning."""
