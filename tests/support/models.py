import timm
import torch
import transformers
from timm.models._hub import save_for_hf

TINY_VIT = {"img_size": 16, "patch_size": 8, "embed_dim": 12, "depth": 1, "num_heads": 1}


def tiny_timm(classes=3):
    """A real timm model without batch norm or dropout."""
    return timm.create_model("vit_tiny_patch16_224", num_classes=classes, **TINY_VIT)


def tiny_transformers(classes=3, **settings):
    config = transformers.ViTConfig(
        image_size=16, patch_size=8, hidden_size=12, num_hidden_layers=1, num_attention_heads=1,
        intermediate_size=16, num_labels=classes, initializer_range=0.3, **settings,
    )  # fmt: skip
    return transformers.ViTForImageClassification(config)


def tiny_processor():
    return transformers.ViTImageProcessor(size={"height": 16, "width": 16})


def save_colour_model(folder, names):
    """A timm model whose logit for each of cat, dog and eel follows the red, green and blue of the image."""
    from .data import CHANNEL

    torch.manual_seed(0)
    model = tiny_timm()
    pixels = torch.rand(600, 3, 1, 1).sub(0.5).add(torch.randn(600, 3, 16, 16) / 12)
    labels = pixels.mean((2, 3))[:, [CHANNEL.get(name, index) for index, name in enumerate(names)]].argmax(1)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(pixels), labels).backward()
        optimizer.step()
    save_for_hf(model, str(folder), model_config={"label_names": names}, safe_serialization=True)
    return folder
