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
    model = tiny_timm(len(names))
    pixels = torch.rand(600, 3, 1, 1).sub(0.5).add(torch.randn(600, 3, 16, 16) / 12)
    labels = pixels.mean((2, 3))[:, [CHANNEL.get(name, index) for index, name in enumerate(names)]].argmax(1)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(pixels), labels).backward()
        optimizer.step()
    save_for_hf(model, str(folder), model_config={"label_names": names}, safe_serialization=True)
    return folder


def palette(classes):
    """Well-separated colours, from 0 to 1."""
    levels = torch.tensor([0.15, 0.5, 0.85])
    return torch.cartesian_prod(levels, levels, levels)[torch.arange(classes) * 7 % 27]


def palette_model(colours, names=None, **settings):
    """A real transformers model whose output i answers to `colours[i]`. It is overconfident, and biased."""
    labels = {} if names is None else {"id2label": dict(enumerate(names))}
    config = transformers.ResNetConfig(
        embedding_size=3, hidden_sizes=[3], depths=[1], layer_type="basic", num_labels=len(colours),
        **labels | settings,
    )  # fmt: skip
    model = transformers.ResNetForImageClassification(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "convolution" in name:
                weight.zero_()
        model.resnet.embedder.embedder.convolution.weight[:, :, 3, 3] = torch.eye(3)
        head = model.classifier[1]
        head.weight.copy_(120 * colours)
        head.bias.copy_(-60 * colours.square().sum(1) + 2 * colours[:, 0])
    return model


def palette_processor():
    return transformers.ViTImageProcessor(size={"height": 8, "width": 8}, do_normalize=False)


def save_palette_model(folder, colours, names=None, **settings):
    palette_model(colours, names, **settings).save_pretrained(folder)
    palette_processor().save_pretrained(folder)
    return folder


@torch.no_grad()
def stock_probabilities(folder, images):
    """What a user gets from the exported folder without this package: each class's name, and its column."""
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    logits = model(**transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")).logits
    sigmoids = logits.shape[1] == 1 or model.config.problem_type == "multi_label_classification"
    probs = logits.sigmoid() if sigmoids else logits.softmax(1)
    return {model.config.id2label[index]: column for index, column in enumerate(probs.T)}
