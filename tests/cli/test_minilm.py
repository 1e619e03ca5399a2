"""One exported batch of a pretrained model, replayed at other sizes with no Python."""

import safetensors.torch
import torch
import transformers

import sirocco

NAME = "sentence-transformers/all-MiniLM-L6-v2"
RUN = ["run", "model.sir", "in.safetensors", "-o", "out.safetensors"]


@torch.no_grad()
def test_replays_any_batch_and_length(command):
    model = transformers.AutoModel.from_pretrained(NAME).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    sentences = ["It rained.", "A warm wind blows from the desert across the sea."]
    batch = dict(tokenizer(sentences, padding=True, return_tensors="pt"))
    assert not batch["attention_mask"].all()
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    program = torch.export.export(model, (), batch, dynamic_shapes=dict.fromkeys(batch, sizes))
    assert "s0 is 1 or more\n  s1 is from 1 to 512" in sirocco.save(program, "model.sir")

    def write_inputs(rows, length, padding):
        inputs = {
            "input_ids": torch.randint(1000, 9000, (rows, length)),
            "token_type_ids": torch.randint(2, (rows, length)),
            "attention_mask": torch.ones(rows, length, dtype=torch.long),
        }
        inputs["attention_mask"][0, length - padding :] = 0
        safetensors.torch.save_file(inputs, "in.safetensors")
        return inputs

    torch.manual_seed(0)
    for case in [(1, 1, 0), (3, 1, 0), (1, 24, 0), (1, 9, 4), (5, 17, 16), (1, 512, 0)]:
        expected = model(**write_inputs(*case))
        command(*RUN)
        actual = safetensors.torch.load_file("out.safetensors")
        assert actual.keys() == expected.keys()
        for name, tensor in actual.items():
            assert (tensor - expected[name]).abs().max() < 1e-5 * expected[name].abs().max(), case
    write_inputs(1, 513, 0)
    assert "with s1 in 1..512" in command.fails(*RUN)
