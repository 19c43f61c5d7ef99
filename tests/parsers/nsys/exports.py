"""Makes small Nsight Systems exports. Times are in microseconds from the session's start."""

import sqlite3
import struct
from contextlib import closing

ORIGIN_NS = 1_780_000_000 * 10**9
NCCL_DOMAIN = 2  # in the tables, as where another library made a domain first. A blob begins with 1 all the same
INIT, CALL = 2**24, 2**24 + 4  # schemas of NCCL's payloads


def blob(schema, *numbers):
    return struct.pack(f"<{4 + len(numbers)}Q", 1, schema, 8 * len(numbers), 32, *numbers)


def global_id(pid, tid=0):
    return 1 << 48 | pid << 24 | tid


class Export:
    def __init__(self):
        self.tables = {"TARGET_INFO_SESSION_START_TIME": [{"utcEpochNs": ORIGIN_NS}]}

    def add(self, table, **row):
        self.tables.setdefault(table, []).append(row)
        return len(self.tables[table])

    def string(self, text):
        return self.add("StringIds", id=len(self.tables.get("StringIds", [])) + 1, value=text)

    def work(self, table, start, end, pid=10, device=0, stream=7, launch=None, **row):
        own = [
            call
            for call in self.tables.get("CUPTI_ACTIVITY_KIND_RUNTIME", [])
            if call["globalTid"] == global_id(pid, 1)
        ]
        link = None if launch is None else len(own) + 1
        if link:
            call = {"globalTid": global_id(pid, 1), "nameId": self.string("cudaLaunchKernel_v7000")}
            self.add(
                "CUPTI_ACTIVITY_KIND_RUNTIME", start=launch * 1000, end=launch * 1000 + 9, correlationId=link, **call
            )
        row |= {"deviceId": device, "streamId": stream, "correlationId": link, "globalPid": global_id(pid)}
        self.add(f"CUPTI_ACTIVITY_KIND_{table}", start=start * 1000, end=end * 1000, **row)

    def kernel(self, name, start, end, **options):
        self.work("KERNEL", start, end, demangledName=self.string(name), **options)

    def range(self, name, start, end, pid=10, registered=False, payload=None):
        label = {"text": None, "textId": self.string(name)} if registered else {"text": name, "textId": None}
        label |= {"eventType": 59, "globalTid": global_id(pid, 1), "binaryData": payload}
        label["domainId"] = NCCL_DOMAIN if name.startswith("nccl") else 0
        self.add("NVTX_EVENTS", start=start * 1000, end=end * 1000, **label)

    def with_schemas(self, domain=NCCL_DOMAIN):
        for schema, second in ((INIT, "No. of ranks"), (CALL, "Message size [bytes]")):
            for name, offset in (("NCCL communicator ID", None), (second, 8)):
                self.add("NVTX_PAYLOAD_SCHEMA_ENTRIES", domainId=domain, schemaId=schema, name=name, offset=offset)
        return self

    def write(self, path):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA page_size = 512")
            for table, rows in self.tables.items():
                database.execute(f"CREATE TABLE {table} ({', '.join(rows[0])})")
                database.executemany(f"INSERT INTO {table} VALUES ({', '.join(f':{key}' for key in rows[0])})", rows)
        return path


def two_ranks():
    """Each computes for 100 µs, hides 20 µs of an all-to-all and exposes 50 or 60, then copies for 10."""
    export = Export()
    export.add("TARGET_INFO_SYSTEM_ENV", name="Hostname", value="node7")
    for device, pid in enumerate((11, 10)):
        export.add("TARGET_INFO_GPU", id=device, name="NVIDIA H100")
        own = {"pid": pid, "device": device}
        export.range("ProfilerStep#4, op_id = 1", 0, 90, pid)
        export.range("moe, seq = 5, op_id = 2", 20, 60, pid)
        export.range("nccl:all_to_all, op_id = 3", 30, 50, pid)
        export.range("ncclSend", 35, 45, pid, registered=True)
        export.kernel("gemm", 100, 200, launch=10 + device, **own)
        export.kernel("ncclDevKernel_SendRecv(args)", 180, 250 + 10 * device, stream=9, launch=40, **own)
        export.work("MEMCPY", 300, 310, launch=70, bytes=4096, copyKind=1, srcKind=device, dstKind=2, **own)
    return export


def with_payloads(stored=bytes):
    """Two pairs of ranks each gather two pieces of 1,000 bytes in 40 µs, and the second of each pair waits 10."""
    export = Export().with_schemas()
    for device in range(4):
        pid, communicator = 10 + device, 2**63 + device // 2
        export.range("ncclCommInitRank", 0, 5, pid, registered=True, payload=stored(blob(INIT, communicator, 2)))
        export.range("ncclAllGather", 10, 20, pid, registered=True, payload=stored(blob(CALL, communicator, 1000)))
        export.kernel("gemm", 20, 30, pid=pid, device=device)
        export.kernel("ncclDevKernel_Generic", 60 - 10 * (device % 2), 100, launch=15, pid=pid, device=device)
    return export
