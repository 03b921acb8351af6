import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import cda_plugin as cda

COUNTS = [100, 10, 1]
KINDS = [
    "smoothing",
    "smoothing soft",
    "balanced",
    "class-balanced",
    "ldam",
    "asymmetric",
    "bce",
    "distil",
    "distil sigmoid",
]


def case(kind, counts=COUNTS, **options):
    """A function of (logits, target), and a target for five rows."""
    generator = torch.Generator().manual_seed(0)
    teacher, ids = torch.randn(5, 3, generator=generator), torch.tensor([0, 2, 1, 0, 1])
    hot = (teacher.flip(0) > 0).float()
    if kind.startswith("distil"):
        loss = cda.CDADistillationLoss(counts, 1.5, multi_label="sigmoid" in kind, **options)
        return lambda logits, target: loss(
            logits, teacher[: len(logits)].to(logits.device), target
        ), hot if "sigmoid" in kind else ids
    return {
        "smoothing": (cda.CDALabelSmoothingLoss(counts, **options), ids),
        "smoothing soft": (cda.CDALabelSmoothingLoss(counts, **options), teacher.softmax(1)),
        "balanced": (cda.BalancedSoftmaxLoss(counts, **options), ids),
        "class-balanced": (cda.ClassBalancedLoss(counts, **options), ids),
        "ldam": (cda.LDAMLoss(counts, **options), ids),
        "asymmetric": (cda.AsymmetricLoss(gamma_pos=1, **options), hot),
        "bce": (cda.MultiLabelBCELoss(counts, 0.1, 0.01, pos_weight=[1, 2, 3], **options), hot),
    }[kind]


def test_known_values():
    student, teacher = torch.tensor([[2.0, 0, -1]]), torch.tensor([[1.0, 1, -2]])
    assert cda.CDALabelSmoothingLoss(COUNTS)(student, torch.tensor([0])).item() == pytest.approx(0.336209, abs=1e-5)
    assert cda.CDADistillationLoss(COUNTS, 1.5)(student, teacher).item() == pytest.approx(0.498368, abs=1e-5)
    assert cda.CDADistillationLoss(COUNTS, 1.5, center=False)(student, teacher).item() == pytest.approx(
        0.490866, abs=1e-5
    )
    logits, hot = torch.tensor([[2.0, 0, -1], [0, 0, 0]]), torch.tensor([[1, 1, 0], [0, 0, 0]])
    assert cda.MultiLabelBCELoss()(logits, hot).item() == pytest.approx(1.606389, abs=1e-5)


@given(st.integers(0, 999), st.booleans(), st.booleans(), st.sampled_from(["mean", "sum", "none"]))
def test_options_behave_as_torchs_do(seed, soft, weighted, reduction):
    torch.manual_seed(seed)
    logits, counts = 3 * torch.randn(7, 3), torch.tensor(COUNTS)
    target = torch.randn(7, 3).softmax(1) if soft else torch.tensor([0, 1, 2, 9, 1, 9, 0])
    options = {"weight": torch.rand(3) + 0.1 if weighted else None, "reduction": reduction} | (
        {} if soft else {"ignore_index": 9}
    )
    smoothed = cda.CDALabelSmoothingLoss(counts, 0.2, 0, **options)(logits, target)
    assert_close(smoothed, F.cross_entropy(logits, target, label_smoothing=0.2, **options))
    assert_close(
        cda.BalancedSoftmaxLoss(counts, **options)(logits, target),
        F.cross_entropy(logits + counts.log(), target, **options),
    )
    assert_close(
        cda.CDADistillationLoss(counts, **options)(logits, logits, target), F.cross_entropy(logits, target, **options)
    )


def test_soft_and_smoothed_targets_follow_the_formulas():
    logits, soft, a = torch.randn(4, 3), torch.randn(4, 3).softmax(1), 0.1 + 0.3 * torch.tensor(COUNTS) / 100
    expected = -((soft * (1 - a) + a / 3) * logits.log_softmax(1)).sum(1).mean()
    assert_close(cda.CDALabelSmoothingLoss(COUNTS, 0.1, 0.3)(logits, soft), expected)
    pos_weight = torch.tensor([1.0, 2, 3])
    expected = F.binary_cross_entropy_with_logits(logits, soft * (1 - a) + a / 2, pos_weight=pos_weight) * 3
    assert_close(cda.MultiLabelBCELoss(COUNTS, 0.1, 0.3, pos_weight=pos_weight)(logits, soft), expected)


@given(st.integers(0, 999))
def test_the_long_tail_losses_follow_their_papers(seed):
    torch.manual_seed(seed)
    logits, ids, counts = 3 * torch.randn(7, 3), torch.randint(3, [7]), torch.tensor(COUNTS)
    weights = 0.01 / (1 - 0.99**counts)
    expected = (F.cross_entropy(logits, ids, reduction="none") * (3 * weights / weights.sum())[ids]).mean()
    assert_close(cda.ClassBalancedLoss(COUNTS, 0.99)(logits, ids), expected)
    shifted = logits.clone()
    shifted[range(7), ids] -= 0.5 * counts[ids] ** -0.25
    assert_close(cda.LDAMLoss(COUNTS)(logits, ids), F.cross_entropy(30 * shifted, ids))
    hot = (torch.rand(7, 3) < 0.4).float()
    for gamma_neg, gamma_pos, clip in ((4, 0, 0.05), (2, 1, 0.2), (0, 0, 0)):
        p, q = logits.double().sigmoid(), (logits.double().sigmoid() - clip).clamp(min=0)
        expected = -torch.where(hot == 1, (1 - p) ** gamma_pos * p.log(), q**gamma_neg * (1 - q).log()).sum(1).mean()
        assert_close(cda.AsymmetricLoss(gamma_neg, gamma_pos, clip)(logits, hot), expected.float())


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_class_that_only_the_student_masks_is_left_out_of_the_divergence(multi_label):
    student, teacher, loss = torch.randn(5, 4), torch.randn(5, 4), cda.CDADistillationLoss(multi_label=multi_label)
    student[:, 3] = -torch.inf
    assert_close(loss(student, teacher), loss(student[:, :3], teacher[:, :3]))


def test_a_masked_class_takes_no_share_of_the_smoothing():
    logits, ids = torch.tensor([[2.0, -torch.inf, -1]], requires_grad=True), torch.tensor([0])
    losses = [cda.CDALabelSmoothingLoss(COUNTS)(logits, target) for target in (ids, F.one_hot(ids, 3).float())]
    assert_close(*losses)
    assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in losses))


def test_distillation_matches_torchs_divergences_and_spares_the_teacher():
    student, teacher = torch.randn(4, 3, requires_grad=True), torch.randn(4, 3, requires_grad=True)
    loss = cda.CDADistillationLoss(COUNTS, 4, gamma=0)(student, teacher)
    assert_close(loss, 16 * F.kl_div((student / 4).log_softmax(1), (teacher / 4).softmax(1), reduction="batchmean"))
    loss.backward()
    assert teacher.grad is None
    binary = torch.distributions.kl_divergence(
        *(torch.distributions.Bernoulli(logits=z / 2) for z in (teacher, student))
    )
    assert_close(cda.CDADistillationLoss(temperature=2, multi_label=True)(student, teacher), 4 * binary.sum(1).mean())
    assert_close(
        cda.CDADistillationLoss(COUNTS)(student - 9, teacher + 5), cda.CDADistillationLoss(COUNTS)(student, teacher)
    )


@pytest.mark.parametrize("temperature", [[1.5, 1.5, 1.5], [1.6, 1.51, 1.501]])
def test_a_calibrations_temperature_gets_gamma_once(temperature):
    assert_close(
        cda.CDADistillationLoss(COUNTS, cda.Calibration(temperature)).temperature, torch.tensor([1.6, 1.51, 1.501])
    )


@pytest.mark.parametrize("kind", KINDS)
class TestEveryLoss:
    def test_gradcheck(self, kind):
        loss, target = case(kind)
        for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
            assert check(lambda logits: loss(logits, target), torch.randn(5, 3).double().requires_grad_())

    def test_ignored_rows(self, kind):
        (loss, target), logits = case(kind), torch.randn(5, 3, requires_grad=True)
        expected = loss(logits[:3], target[:3])
        target[3:] = -100
        assert_close(loss(logits, target), expected)
        nothing = loss(logits, target.fill_(-100))
        assert nothing == 0
        assert not torch.autograd.grad(nothing, logits)[0].any()

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
    def test_low_precision(self, kind, dtype):
        (loss, target), logits = case(kind), (3000 * torch.randn(5, 3)).to(dtype)
        with torch.autocast("cpu", dtype):
            actual = loss(logits, target)
        assert_close(actual, loss(logits.float(), target))

    @pytest.mark.parametrize("counts", [[50, 50, 50], [7, 0, 2]])
    def test_masked_classes_and_odd_counts_stay_finite(self, kind, counts):
        (loss, target), logits = case(kind, counts), torch.randn(5, 3)
        logits[0, 1] = -torch.inf
        if target.ndim == 2:
            target[0, 1] = 0
        value = loss(logits.requires_grad_(), target)
        assert value.isfinite()
        assert torch.autograd.grad(value, logits)[0].isfinite().all()

    def test_minus_one_and_nan_are_unlabelled_too(self, kind):
        (loss, target), logits = case(kind), torch.randn(5, 3)
        expected = loss(logits[:3], target[:3])
        target[3], target[4] = -1, torch.nan if target.is_floating_point() else -1
        assert_close(loss(logits, target), expected)

    @pytest.mark.parametrize(
        ("mask", "dtype"),
        [(-1e9, torch.float32), (-65504, torch.float16), (-65504, torch.float32), (-3e38, torch.bfloat16)],
    )
    def test_a_huge_negative_logit_is_a_mask(self, kind, mask, dtype):
        (loss, target), logits = case(kind), torch.randn(5, 3).to(dtype)
        if target.ndim == 2:
            target[0, 1] = 0
        results = []
        for value in (mask, -torch.inf):
            logits = logits.detach().index_put((torch.tensor(0), torch.tensor(1)), torch.tensor(value, dtype=dtype))
            results.append((total := loss(logits.requires_grad_(), target), torch.autograd.grad(total, logits)))
        assert_close(*results)

    def test_function_transforms(self, kind):
        (loss, target), logits = case(kind), torch.randn(2, 5, 3)
        gradients = torch.func.vmap(torch.func.grad(lambda rows: loss(rows, target)))(logits)
        assert_close(gradients[1], torch.autograd.grad(loss(rows := logits[1].requires_grad_(), target), rows)[0])

    def test_it_compiles_whole(self, kind):
        (loss, target), logits = case(kind), torch.randn(5, 3, requires_grad=True)
        torch.compiler.reset()
        compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")(logits, target)
        assert_close(*(torch.autograd.grad(value, logits)[0] for value in (compiled, loss(logits, target))))

    def test_it_follows_the_logits_and_reads_no_value(self, kind):
        loss, target = case(kind)  # the meta device has no values, so any synchronisation would raise
        assert loss(torch.empty(5, 3, device="meta"), target.to("meta")).is_meta


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cda.CDALabelSmoothingLoss(COUNTS, alpha=1.5), "alpha is 1.5"),
        (
            lambda: cda.CDALabelSmoothingLoss(COUNTS)(torch.zeros(2, 4), torch.tensor([0, 1])),
            r"logits has shape \(2, 4\)",
        ),
        (lambda: cda.MultiLabelBCELoss()(torch.zeros(2, 3), torch.tensor([0, 1])), r"target has shape \(2,\)"),
        (lambda: cda.CDADistillationLoss(COUNTS, temperature=-1), "positive temperature"),
        (
            lambda: cda.CDADistillationLoss()(torch.zeros(2, 3), torch.zeros(2, 3), num_items_in_batch=6),
            "DistillationTrainer",
        ),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("blank", [-100, torch.nan])
def test_an_unlabelled_entry_adds_nothing(blank):
    logits, target = torch.randn(4, 3, requires_grad=True), torch.eye(4, 3)
    known = torch.rand(4, 3) < 0.6
    loss = cda.MultiLabelBCELoss()(logits, target.masked_fill(~known, blank))
    assert_close(loss, 3 * F.binary_cross_entropy_with_logits(logits[known], target[known]))
    assert (torch.autograd.grad(loss, logits)[0] != 0).equal(known)
