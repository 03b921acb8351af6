import torch


def allocations(work):
    """The bytes that each of torch's operations takes."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        work()
    return [event.self_cpu_memory_usage for event in profile.events()]
