"""Whole training runs against eager's."""

import copy

import pytest
import torch
import transformers
from harness import assert_same, compiled, counting, relative_error, run_python
from torch.utils.checkpoint import checkpoint

TEXT = {"vocab_size": 97, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 32}


def gpt2(**options):
    config = transformers.GPT2Config(
        **TEXT, bos_token_id=0, eos_token_id=0, use_cache=False, **options
    )
    model = transformers.GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # Otherwise it logs a warning, which breaks the graph.
    return model


def bert():
    config = transformers.BertConfig(**TEXT, intermediate_size=48, attention_probs_dropout_prob=0)
    return transformers.BertForMaskedLM(config)


def resnet18():
    config = transformers.ResNetConfig(
        layer_type="basic",
        embedding_size=8,
        hidden_sizes=[8, 16],
        depths=[1, 1],
        num_labels=5,
        problem_type="single_label_classification",
    )
    return transformers.ResNetForImageClassification(config)


def text():
    tokens = torch.randint(97, (3, 9))
    mask = (torch.arange(9) < torch.tensor([[9], [5], [7]])).long()
    return {
        "input_ids": tokens,
        "attention_mask": mask,
        "labels": tokens.masked_fill(mask == 0, -100),
    }


def images():
    return {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.randint(5, (4,))}


def adamw(parameters):
    # With the usual epsilon, a gradient that is only rounding noise takes a full step.
    return torch.optim.AdamW(parameters, lr=0.01, eps=1e-4, foreach=True)


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.05, momentum=0.9, weight_decay=1e-3, foreach=True)


def flat(tensors):
    return torch.cat([each.detach().flatten().float() for each in tensors])


def train(model, make_batch, make_optimizer, wrap, device):
    """Gives the losses, the first gradients and the last weights."""
    torch.manual_seed(1)
    parameters = list(model.to(device).train().parameters())
    optimizer = make_optimizer(parameters)
    forward, step = wrap(model), wrap(lambda: optimizer.step())
    clip = wrap(lambda: torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True))
    batch = {name: each.to(device) for name, each in make_batch().items()}
    losses, gradients = [], []
    for _ in range(6):
        optimizer.zero_grad()
        losses.append(forward(**batch).loss)
        losses[-1].backward()
        gradients.append(flat(each.grad for each in parameters))
        clip()
        step()
    return flat(losses), gradients[0], flat(model.state_dict().values())


@pytest.mark.parametrize(
    ("make_model", "make_batch", "make_optimizer", "dropouts"),
    [(gpt2, text, adamw, 4), (bert, text, sgd, 3), (resnet18, images, sgd, 0)],
    ids=["gpt2", "bert", "resnet18"],
)
@pytest.mark.usefixtures("exact_f32")
def test_the_loss_curve_is_eagers(make_model, make_batch, make_optimizer, dropouts, device):
    model = make_model()
    setting = make_batch, make_optimizer
    expected = train(copy.deepcopy(model), *setting, lambda each: each, device)
    with counting() as counts:
        actual = train(model, *setting, lambda each: compiled(each, strict=False), device)
    assert expected[0][-1] < 0.95 * expected[0][0]
    for ours, eagers in zip(actual, expected, strict=True):
        assert relative_error(ours, eagers) < 1e-5
    assert counts["graphs_compiled"] >= 4  # Forward, backward, clipping and the step.
    if device.type == "cpu":  # A GPU's attention kernels have their own backward pass.
        assert counts["host_calls"] == 6 * dropouts


def test_a_checkpoint_saves_little_and_draws_the_same_dropout(device):
    layers = [
        torch.nn.Linear(8, 64),
        torch.nn.GELU(),
        torch.nn.Dropout(0.3),
        torch.nn.Linear(64, 8),
    ]
    block = torch.nn.Sequential(*layers).to(device)

    def function(x):
        for _ in range(2):
            x = checkpoint(block, x.sin(), use_reentrant=False)
        return x.square().sum()

    def run(function):
        torch.manual_seed(0)
        x, shapes = torch.randn(50, 8, device=device, requires_grad=True), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: shapes.append(t.shape) or t, lambda t: t
        ):
            loss = function(x)
        assert shapes
        assert (50, 64) not in shapes
        return torch.autograd.grad(loss, [x, *block.parameters()]), torch.rand(3, device=device)

    with counting() as counts:
        actual = run(compiled(function, strict=False))
    assert counts["graphs_compiled"] == 2
    assert_same(actual, run(function))


def test_the_trainer_trains_and_resumes(tmp_path):
    pytest.importorskip("accelerate")
    rows = [{"input_ids": each, "labels": each} for each in torch.randint(97, (8, 9))]

    def fit(folder, is_compiled, **resume):
        torch.manual_seed(0)
        model = gpt2()
        if is_compiled:
            model.compile(backend="sirocco", mode="reduce-overhead")
        arguments = transformers.TrainingArguments(
            tmp_path / folder,
            per_device_train_batch_size=4,
            max_steps=4,
            save_steps=2,
            learning_rate=0.01,
            adam_epsilon=1e-4,
            use_cpu=True,
            disable_tqdm=True,
            report_to="none",
        )
        transformers.Trainer(model, arguments, train_dataset=rows).train(**resume)
        return flat(model.parameters())

    expected = fit("eager", is_compiled=False)
    with counting() as counts:
        assert relative_error(fit("compiled", is_compiled=True), expected) < 1e-5
    assert counts["kernel_launches"] > 0
    saved = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "compiled/checkpoint-4")
    assert relative_error(flat(saved.parameters()), expected) < 1e-5
    resumed = fit("resumed", True, resume_from_checkpoint=tmp_path / "compiled/checkpoint-2")
    assert relative_error(resumed, expected) < 1e-5


def test_two_processes_end_with_eagers_weights(tmp_path):
    run_python(
        f"""
        import multiprocessing
        import torch, torch._dynamo
        from torch import distributed, nn
        import sirocco

        class Model(nn.Sequential):
            def forward(self, x):  # Dynamo does not start at a function of torch's own.
                return super().forward(x)

        def train(rank, wrap):
            torch.manual_seed(0)
            layers = nn.Linear(8, 600), nn.Tanh(), nn.Linear(600, 600), nn.Linear(600, 1)
            model = Model(*layers)
            shared = wrap(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1))
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            torch.manual_seed(1 + rank)
            for _ in range(4):
                optimizer.zero_grad()
                shared(torch.randn(5, 8)).square().mean().backward()
                optimizer.step()
            return nn.utils.parameters_to_vector(model.parameters()).detach()

        def main(rank):
            store = "file://{tmp_path}/store"
            distributed.init_process_group("gloo", store, rank=rank, world_size=2)
            weights = train(rank, lambda model: torch.compile(model, backend="sirocco"))
            assert sirocco.stats()["kernel_launches"] > 0 == sirocco.stats()["host_calls"]
            torch.testing.assert_close(weights, train(rank, lambda model: model), rtol=0, atol=1e-7)
            of_first = weights.clone()
            distributed.broadcast(of_first, 0)
            assert torch.equal(weights, of_first)
            distributed.destroy_process_group()

        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=main, args=[rank]) for rank in range(2)]
        for each in ranks:
            each.start()
        for each in ranks:
            each.join()
        assert [each.exitcode for each in ranks] == [0, 0]
        """,
        GLOO_SOCKET_IFNAME="lo",
        OMP_NUM_THREADS="1",
    )
