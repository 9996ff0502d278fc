"""Several ranks as one profile."""

import json
import pickle

import pytest

import nbprof
from tests.support.files import load_bytes, notes, reloaded
from tests.support.ranks import rank_documents
from tests.support.reports import details
from tests.support.traces import Job, document, note_codes


def job_of(**settings):
    return nbprof.merge(map(load_bytes, rank_documents(**settings)))


def rules(job):
    return [finding.rule for finding in job.findings]


def write(folder, documents, name="host.{}.json"):
    for rank, data in enumerate(documents):
        (folder / name.format(rank)).write_bytes(data)


@pytest.mark.parametrize("buckets", [1, 6])
def test_a_straggler_is_named_with_its_work_and_its_cost(buckets):
    job = job_of(ranks=4, late_us=lambda rank, step: 5000 * (rank == 2), buckets=buckets)
    (finding,) = job.findings
    assert finding.rule == "straggler"
    assert "Rank 2 was late" in finding.message
    assert "in aten::sort" in finding.message
    assert finding.at_stake_ns == pytest.approx(20 * 5e6, rel=0.05)


@pytest.mark.parametrize(
    "late_us",
    [
        lambda rank, step: 0,
        lambda rank, step: 5000 * (rank == step % 2),
        lambda rank, step: 200_000 * (rank == 1 and step == 9),
        lambda rank, step: 700 * rank,
    ],
    ids=["balanced", "taking turns", "once", "slightly"],
)
def test_no_straggler(late_us):
    assert "straggler" not in rules(job_of(late_us=late_us))


def test_exposed_communication():
    (finding,) = job_of(comm_us=5000).findings
    assert finding.rule == "exposed-communication"
    assert finding.at_stake_ns == pytest.approx(20 * 5e6, rel=0.05)
    assert rules(job_of(comm_us=100)) == []


@pytest.mark.parametrize("lost_steps", [0, 3])
def test_a_clock_offset_is_recovered_even_if_a_rank_began_late(lost_steps):
    first, second = map(load_bytes, rank_documents(clock_us={1: 5000}))
    second = second.between(int(second.steps.start_ns[lost_steps]), float("inf"))
    job = nbprof.merge([first, second])
    assert job.ranks.clock_offset_ns[1] == pytest.approx(5e6, abs=1e5)
    assert 0 < job.ranks.clock_error_ns[1] < 20_000
    ends_ns = job.events[job.events.name.str.contains("nccl")].groupby("rank").end_ns.max()
    assert abs(ends_ns[0] - ends_ns[1]) < 1e5
    figures = job.to_dict()
    for device in figures["devices"]:
        assert device["busy_ns"] + sum(device["idle_by_cause"].values()) == figures["traced_ns"]


def test_clocks_that_cannot_be_aligned_say_so():
    assert "clocks-unaligned" in note_codes(job_of(steps=2))


@pytest.mark.parametrize("name", ["job.nbprof", "job.json", "ranks/"])
def test_a_job_survives_saving(tmp_path, name):
    job = job_of(ranks=3, late_us=lambda rank, step: 5000 * (rank == 1))
    again = reloaded(job, f"{tmp_path}/{name}")
    figures = job.to_dict()
    assert pickle.loads(pickle.dumps(job)).to_dict() == figures
    if name == "ranks/":  # Their clocks are saved as corrected.
        figures["ranks"] = [row | {"clock_offset_ns": 0} for row in figures["ranks"]]
    assert again.to_dict() == figures


def test_perfetto_gets_a_process_for_each_rank_and_flows_of_their_own(tmp_path):
    job_of().save(tmp_path / "job.json")
    events = json.loads((tmp_path / "job.json").read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert sorted(names.values()) == [f"Rank {r} {n}" for r in "01" for n in ("GPU 0", "Host")]
    flows = [event["id"] for event in events if event["ph"] == "s"]
    assert len(set(flows)) == len(flows) == 80


def test_a_job_has_every_view():
    job = job_of()
    assert len(job.between(0, job.steps.start_ns[5]).steps) == 5
    assert nbprof.compare(job, job_of(comm_us=9000)).verdict == "slower"
    assert [each.name for each in job.plot.devices().data] == ["Rank 0 GPU 0", "Rank 1 GPU 0"]
    assert len(job.plot.timeline().data) == 4
    assert job.widget().selection == (0, job.to_dict()["wall_ns"])
    assert job.kernels["count"].tolist() == [40, 40]


def test_missing_and_unreadable_ranks_are_named_and_the_rest_shown(tmp_path):
    write(tmp_path, rank_documents(ranks=4), "rank-{}.json")
    (tmp_path / "rank-1.json").write_bytes(b"")
    (tmp_path / "rank-3.json").unlink()
    job = nbprof.load(tmp_path)
    assert job.ranks["rank"].tolist() == [0, 2]
    assert "for rank 1 cannot be read: it is empty" in notes(job)
    assert "no profile for ranks 1, 3" in notes(job)


def test_a_rank_left_by_an_earlier_run_is_not_mixed_in(tmp_path):
    write(tmp_path, rank_documents(ranks=3), "a.{}.json")
    write(tmp_path, rank_documents(ranks=3, steps=10, start_us=2_000_000)[:2], "b.{}.json")
    job = nbprof.load(tmp_path)
    assert job.ranks["rank"].tolist() == [0, 1]
    assert len(job.steps) == 10
    assert "other-runs" in note_codes(job)


def test_merge_names_what_is_wrong():
    first, second = map(load_bytes, rank_documents())
    assert "ranks-missing" in note_codes(nbprof.merge([first, None]))
    for profiles, cause in [([], "no profiles"), ([first, first], "both rank 0"), (second, "list")]:
        with pytest.raises(nbprof.Error, match=cause):
            nbprof.merge(profiles)


def test_a_librarys_own_all_reduce_aligns_the_clocks():
    nccl, vllm = "ncclDevKernel_AllReduce_Sum_f32_RING_LL", "vllm::cross_device_reduce_1stage"
    texts = (each.decode().replace(nccl, vllm) for each in rank_documents(clock_us={1: 5000}))
    job = nbprof.merge(load_bytes(text.encode()) for text in texts)
    assert job.ranks.clock_offset_ns[1] == pytest.approx(5e6, abs=1e5)


def test_ranks_with_different_warm_ups_are_not_given_one_count_of_steps():
    ranks = [Job(), Job()]
    for rank, job in enumerate(ranks):
        for step in job.steps(10):
            job.run(30_000 if step <= rank else 10_000)
            job.wait()
    both = nbprof.merge(
        load_bytes(document(job.events, distributedInfo={"rank": rank, "world_size": 2}))
        for rank, job in enumerate(ranks)
    )
    assert "These figures cover 8 to 9 steady steps" in details(both)
