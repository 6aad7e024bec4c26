"""The one table of what coding agents call their tools, and of the phrases that they put in a history.

A request does not say reliably which agent wrote it, and a converted session holds the words of two. So
every row applies to every request.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

# What a tool does, which says how its arguments are read. An `editor` has commands to view and to edit, a
# `script` calls other tools, a `task` is one item of a to-do list, and `ask` puts a question to the user.
ToolKind = Literal[
    "read", "edit", "write", "editor", "patch", "shell", "script",
    "todos", "plan", "task", "skill", "subagent", "ask",
]  # fmt: skip


@dataclass(frozen=True)
class AgentPhrases:
    """One agent's row. Each phrase is a regular expression for how a text opens, unless it says otherwise."""

    # The names of its tools, in lower case and without underscores.
    tools: Mapping[ToolKind, str] = field(default_factory=dict)

    # In the user's role. The user's own words may follow a tag or an aside in the same text.
    tags: str = ""
    asides: str = ""
    not_typed: str = ""
    moved_media: str = ""
    instructions: str = ""
    summary: str = ""
    report: str = ""
    # A question whose reply is the agent's summary.
    summary_question: str = ""
    # A request for a summary that will replace the history. It may stand anywhere in a text's opening.
    summary_request: str = ""

    # Inside a reminder: what the user typed while the agent worked, and a sign of standing instructions.
    queued: str = ""
    reminded_instructions: str = ""

    # In a tool's result. A stub only points at an earlier read, and a new task's id is the last group.
    stub: str = ""
    answer: str = ""
    new_task: str = ""
    # A failure, in an API that has no flag for one.
    failure: str = ""
    # A command's output, from a tool that also returns subagents' reports.
    log: str = ""
    # What stands before a file's text.
    file_heading: str = ""

    # The types of whole items.
    report_item: str = ""
    summary_request_item: str = ""


AGENTS = {
    "claude": AgentPhrases(
        tools={
            "read": "read notebookread",
            "edit": "edit multiedit notebookedit",
            "write": "write",
            "shell": "bash",
            "todos": "todowrite",
            "plan": "exitplanmode",
            "task": "taskcreate taskupdate",
            "skill": "skill",
            "subagent": "task agent taskoutput",
        },
        tags=r"system-reminder|ide_\w{1,30}|local-command-\w{1,30}|bash-std\w{3}|user-prompt-submit-hook",
        asides=r"\[Request interrupted by user[^\]]{0,30}\]|Caveat: The messages below .*",
        instructions="Base directory for this skill:",
        summary="This session is being continued from a previous",
        report="<task-notification>",
        summary_request="Your task is to create a detailed summary of|CRITICAL: Respond with TEXT ONLY",
        queued="The user sent (?:a new message while you were working|the following message):",
        reminded_instructions="# claudeMd|user instructions are shown below|skills were invoked",
        stub="File unchanged since last read|Wasted call — file unchanged"
        "|<system-reminder>This file is already in your context",
        answer="User has answered your questions:|Your questions have been answered:"
        "|The user doesn't want to proceed with this tool use.{0,200} the user said:",
        new_task=r"Task #(\w{1,20}) created",
        log=r"<retrieval_status>[\s\S]{0,200}<task_type>local_bash",
    ),
    "codex": AgentPhrases(
        tools={
            "patch": "applypatch",
            "shell": "shell localshell shellcommand execcommand",
            "script": "exec",
            "todos": "updateplan",
            "subagent": "waitagent",
            "ask": "requestuserinput",
        },
        tags="skill|environment_context|user_instructions|user_shell_command|turn_aborted",
        not_typed="<recommended_plugins>",
        instructions="<skill>|# AGENTS.md instructions|<user_instructions>",
        summary="Another language model started to solve",
        report="<subagent_notification>",
        summary_request="You are performing a CONTEXT CHECKPOINT COMPACTION",
        failure=r"apply_patch verification failed|patch rejected|aborted by user",
        file_heading=r"(?:(?:Exit code|Wall time|Chunk ID|Output):.*\n)+",
        report_item="agent_message",
        summary_request_item="compaction_trigger",
    ),
    "opencode": AgentPhrases(
        tools={"patch": "patch", "subagent": "task subagent"},
        not_typed=r"<path>.*</path>\n|Called the Read tool with|Continue if you have next steps, or stop"
        "|The following tool was executed by the user",
        moved_media=r"Attached (?:image\(s\)|media) from tool result",
        instructions="<skill_content",
        summary="<conversation-checkpoint>",
        summary_question=r"What did we do so far\?\Z",
        summary_request="Here is the conversation so far:\n\n<conversation>|Create a new anchored summary"
        "|Provide a detailed prompt for continuing our conversation",
        answer="The user rejected permission to use this specific tool call with the following feedback:",
        file_heading=r"<path>.*</path>\n<type>file</type>\n<content>\n?",
    ),
    "gemini": AgentPhrases(
        tools={
            "read": "readfile readmanyfiles",
            "edit": "replace",
            "write": "writefile",
            "shell": "runshellcommand",
            "todos": "writetodos",
            "task": "trackercreatetask trackerupdatetask",
            "skill": "activateskill",
            "subagent": "invokeagent codebaseinvestigator generalist",
            "ask": "askuser",
        },
        tags="session_context|hook_context",
        not_typed="Here is (?:the user's|a summary of changes in the user's) editor context"
        "|I ran the following shell command:\n```",
        instructions="<activated_skill",
        summary="<state_snapshot>|<scratchpad>",
        summary_request="First, reason in your scratchpad. Then, generate the",
        new_task=r"Created task (\w{1,20}):",
    ),
    "pi": AgentPhrases(
        not_typed=r"Ran `.*`\n(?:```|\(no output\))",
        instructions="<skill name=|The following is a summary of a branch that",
        summary="The conversation history before this point was compacted",
        summary_request="<conversation>\n\\[User\\]",
    ),
    # Anthropic's text editor, and the common MCP servers for files.
    "others": AgentPhrases(
        tools={
            "read": "readtextfile view viewfile",
            "edit": "editfile strreplace",
            "write": "createfile",
            "editor": "strreplaceeditor strreplacebasededittool",
        }
    ),
}

TOOL_KINDS = {
    name: kind for agent in AGENTS.values() for kind, names in agent.tools.items() for name in names.split()
}


def phrases(*columns: str) -> re.Pattern[str]:
    """Returns one pattern for all agents' phrases in these columns."""
    cells = [getattr(agent, column) for agent in AGENTS.values() for column in columns]
    return re.compile("|".join(filter(None, cells)))
