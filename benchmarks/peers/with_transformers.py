"""An exported T5 in transformers: likelihood steps (with peft, if the run has adapters), greedy and beam search."""

import time
from typing import Any

import peft
import torch
import transformers
from turns import Work, serve, timed


def prepare(work: str, model: str, device: str, precision: str, **job: Any) -> Work:
    # Weights that are not trained are held in bfloat16, which is faster than autocast.
    rank = job.pop("rank", 0)
    dtype = torch.float32 if work == "ml" and not rank else getattr(torch, precision)
    options = {"dropout_rate": job.pop("dropout")} if work == "ml" else {}
    network = transformers.T5ForConditionalGeneration.from_pretrained(model, dtype=dtype, **options).to(device)
    if rank:
        network = peft.get_peft_model(network, peft.LoraConfig(r=rank, lora_alpha=32, target_modules="all-linear"))
    return training(network.train(), precision, **job) if work == "ml" else decoding(network.eval(), **job)


def training(
    network: Any, precision: str, batches: list[Any], learning_rate: float, clip_norm: float, frozen: bool
) -> Work:
    for table in (network.shared, network.lm_head) if frozen else ():
        table.requires_grad_(False)
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(trained, learning_rate, fused=True)
    pairs = [(padded(sources, network), padded(targets, network, -100)) for sources, targets in batches]
    sources, targets = ([ids for batch in batches for ids in batch[side]] for side in (0, 1))

    def one_round() -> dict[str, Any]:
        start = time.perf_counter()
        for source, target in pairs:
            with torch.autocast(network.device.type, torch.bfloat16, enabled=precision == "bfloat16"):
                loss = network(input_ids=source, attention_mask=source != 0, labels=target, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, clip_norm)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        return timed(start, sources, targets)

    return one_round


def decoding(network: Any, sources: list[list[int]], batch_size: int, beam_size: int, **_: Any) -> Work:
    """The limits on an output are those of the export's `generation_config.json`."""
    order = sorted(range(len(sources)), key=lambda place: len(sources[place]))
    batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    search = {"num_beams": beam_size, "length_penalty": 0.0} if beam_size > 1 else {}

    @torch.inference_mode()
    def one_round() -> dict[str, Any]:
        start, found = time.perf_counter(), {}
        for places in batches:
            source = padded([sources[place] for place in places], network)
            rows = network.generate(input_ids=source, attention_mask=source != 0, **search).tolist()
            found |= {place: [token for token in row if token > 1] for place, row in zip(places, rows, strict=True)}
        outputs = [[*found[place], 1] for place in range(len(sources))]
        return timed(start, sources, outputs) | {"outputs": outputs}

    return one_round


def padded(rows: list[list[int]], network: Any, value: int = 0) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, value).to(network.device)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    serve(prepare, describe=lambda: {each.__name__: each.__version__ for each in (transformers, peft, torch)})
