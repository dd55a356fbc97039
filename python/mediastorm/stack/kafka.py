"""The local Kafka broker."""

import base64
import json
import struct
import uuid

from mediastorm.errors import ServiceError
from mediastorm.stack.jars import fetch, locked_jars
from mediastorm.stack.layout import HOST, StackLayout, StackPlan, server_settings, write_file
from mediastorm.stack.probes import API_VERSIONS, reply
from mediastorm.stack.processes import LOG4J_OPTION, Launch, ServiceProcess


def launch(layout: StackLayout, plan: StackPlan) -> Launch:
    """How to start the broker, after writing its settings and formatting its storage if that is new."""
    broker, controller = plan.address("kafka"), f"{HOST}:{plan.ports['controller']}"
    local = {
        "listeners": f"PLAINTEXT://{broker},CONTROLLER://{controller}",
        "advertised.listeners": f"PLAINTEXT://{broker}",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": json.dumps(str(layout.data("kafka")))[1:-1],  # Java's properties escape as JSON does.
    }
    file = layout.conf("kafka") / "server.properties"
    shared = (server_settings("kafka") / file.name).read_text()
    write_file(file, shared + "".join(f"{key}={value}\n" for key, value in local.items()))
    class_path = fetch(locked_jars("kafka"))
    if not (layout.data("kafka") / "meta.properties").exists():
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", f"--config={file}"]
        process = ServiceProcess(layout, "kafka-format")
        failed = process.start(Launch(class_path, ["-XX:TieredStopAtLevel=1", LOG4J_OPTION, *tool])).wait()
        process.stop()
        if failed:
            raise ServiceError(f"Kafka could not format {layout.data('kafka')}; {process.output} says why")
    return Launch(class_path, ["-Xmx1g", "-Xmn128m", "-XX:+UseParallelGC", LOG4J_OPTION, "kafka.Kafka", str(file)])


def is_ready(plan: StackPlan) -> bool:
    """The broker answers no request until it has recovered its logs and the controller has let it in."""
    return reply(plan.address("kafka"), API_VERSIONS)[4:10] == struct.pack(">ih", 1, 0)
