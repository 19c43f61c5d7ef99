"""Remake the simulated samples: python -m sample_traces.make_simulated"""

from pathlib import Path

from .simulator import HostStall, Job, Serving, SlowDevice, simulate

SAMPLES: dict[str, Job | Serving] = {
    "moe_8rank_simulated": Job(
        tp=2,
        dp=4,
        ep=4,
        layers=2,
        steps=8,
        ranks_per_host=4,
        clock_spread_ns=20_000_000,
        layer_ns=12_000_000,
        optimizer_ns=4_000_000,
        activation_bytes=2**26,
        expert_bytes=3 * 2**26,
        bucket_bytes=2**28,
        faults=(SlowDevice(5, 1.2), HostStall(2, 80_000_000, steps=(5,))),
    ),
    "kv_offload_simulated": Serving(
        tp=2, layers=4, requests=3, decodes=4, kv_load="saturated", kv_bytes=2**27, prefill_layer_ns=5_000_000
    ),
    "serving_simulated": Serving(
        tp=2,
        layers=4,
        requests=3,
        chunks=2,
        decodes=4,
        decode_batch=1,
        batch_growth=4,
        pause_ns=50_000_000,
        prompt_tokens=2048,
        prefill_layer_ns=2_000_000,
        decode_layer_ns=150_000,
    ),
}


def make_samples(folder: Path) -> None:
    for name, job in SAMPLES.items():
        simulate(job).write_kineto(folder / name)


if __name__ == "__main__":
    make_samples(Path(__file__).parent)
