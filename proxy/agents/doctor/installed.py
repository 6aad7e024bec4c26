"""Checks where each installed agent points."""

import asyncio
import os
import shutil
from pathlib import Path

from yarl import URL

from fairlead.proxy.agents.addresses import shown
from fairlead.proxy.agents.doctor.finding import Finding
from fairlead.proxy.agents.doctor.network import who_answers
from fairlead.proxy.agents.registry import AGENTS
from fairlead.proxy.agents.agent import Outlet
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import is_loopback


async def check_agent(name: str, origin: str) -> list[Finding]:
    if not (program := shutil.which(name)):
        return [Finding("ok", name, "not installed")]
    try:
        agent = await asyncio.to_thread(AGENTS[name], program, [], os.environ, Path.cwd())
    except UserError as error:
        return [Finding("FAIL", name, str(error), "run that command to see why")]
    findings = [await _check_outlet(name, outlet, origin) for outlet in agent.outlets if outlet.source]
    if defaults := [outlet for outlet in agent.outlets if not outlet.source]:
        hosts = ", ".join(dict.fromkeys(each.url.split("/")[2] for each in defaults if "//" in each.url))
        if not findings or name in ("opencode", "pi"):
            findings.append(
                Finding("note", name, f"goes straight to {hosts or 'its provider'}", _advice(name))
            )
    return findings + [Finding("note", name, note) for note in agent.notes]


async def _check_outlet(name: str, outlet: Outlet, own: str) -> Finding:
    text = f"{outlet.setting} is {shown(outlet.url)} ({outlet.source})"
    try:
        origin = URL(outlet.url).origin()
    except ValueError:
        return Finding("FAIL", name, f"{text}, which is not a URL", "start it with https:// or http://")
    # Other people's hosts are not ours to probe.
    if not (is_loopback(origin.host or "") or str(origin) == own):
        return Finding("note", name, text, f"`fairlead run {name}` puts Fairlead in front of it")
    match await who_answers(str(origin)):
        case "Fairlead":
            return Finding("ok", name, f"{text}, where Fairlead answers")
        case None:
            fix = f"start `fairlead serve --port {origin.port}`, or remove that setting"
            return Finding("FAIL", name, f"{text}, where nothing listens", fix)
    return Finding("note", name, f"{text}, which is not Fairlead", _advice(name))


def _advice(name: str) -> str:
    return f"`fairlead run {name}`, or `fairlead env {name}` for lasting settings"
