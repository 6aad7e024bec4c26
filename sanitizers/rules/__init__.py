"""Every repair, in the order in which it runs, and which are in force. The order makes one pass enough."""

from dataclasses import fields, replace
from typing import Any

from fairlead.sanitizers.profiles import DialectName, Profile
from fairlead.sanitizers.rules import (
    aliases,
    attachments,
    cache_marks,
    calls,
    foreign,
    images,
    pairing,
    reasoning,
    refused,
    respellings,
    roles,
    server_tools,
    text,
    tools,
)
from fairlead.sanitizers.rules.rule import Rule

PART_RULES = (
    foreign.foreign_key,
    refused.refused_field,
    reasoning.refused_signature,
    foreign.foreign_reasoning,
    reasoning.unsigned_thinking,
    reasoning.reasoning_item_shape,
    # What cannot be sent is replaced before anything is spent on converting it.
    attachments.text_file,
    attachments.text_only_model,
    attachments.pdf_as_text,
    attachments.unusable_attachment,
    images.corrupt_image,
    images.verify_images,
    images.convert_image,
    images.plain_images,
    images.animated_gif,
    attachments.broken_pdf,
    attachments.encrypted_pdf,
    attachments.long_pdf,
    # The provider refused what we sent, so this comes after every conversion.
    refused.refused_block,
    attachments.media_label,
    text.empty_part,
    text.blank_text,
    text.whitespace_text,
    foreign.foreign_part,
    foreign.foreign_tool_block,
    server_tools.server_tool_id,
    server_tools.sealed_search_results,
    calls.tool_id,
    calls.plain_tool_ids,
    calls.nine_character_ids,
    respellings.untyped_call,
    calls.tool_name,
    calls.tool_arguments,
    calls.json_arguments,
    calls.long_arguments,
    calls.result_refs,
    calls.result_shape,
    calls.result_status,
    text.empty_error_result,
    text.empty_result,
    respellings.string_output,
    cache_marks.nested_cache_mark,
    text.special_characters,
    text.long_text,
)

MESSAGE_RULES = (
    foreign.foreign_message,
    refused.refused_message_field,
    roles.unknown_role,
    roles.developer_role,
    roles.untyped_reply,
    respellings.untyped_message,
    respellings.null_fields,
    respellings.null_content,
    respellings.empty_content,
    respellings.absent_content,
    respellings.string_content,
    respellings.string_item,
    respellings.complete_reply,
    respellings.message_name,
    reasoning.item_id,
    reasoning.stale_item_id,
    text.empty_message,
    text.empty_reply,
    attachments.text_beside_media,
    reasoning.missing_signature,
    reasoning.missing_reasoning_content,
    respellings.list_content,
    cache_marks.cache_mark_on_thinking,
)
_NUMBERS = (*(field.name for field in fields(Profile) if field.name.startswith("max_")), "many_images_side")


HISTORY_RULES = (
    reasoning.repeated_item,
    reasoning.stale_compaction_trigger,
    text.blank_system_text,
    reasoning.refused_reasoning,
    reasoning.unstored_reasoning,
    reasoning.plain_reasoning,
    server_tools.missing_tool_reference,
    respellings.stale_comparison,
    pairing.missing_call_id,
    pairing.result_without_id,
    # Ids are made distinct, then results with no place go, then the rest move, then the gaps are filled.
    calls.repeated_tool_id,
    pairing.duplicate_result,
    pairing.orphan_result,
    pairing.result_order,
    pairing.unanswered_call,
    pairing.result_name,
    respellings.named_results,
    respellings.no_call_ids,
    calls.result_toolset,
    images.many_images,
    attachments.misplaced_media,
    attachments.document_name,
    roles.system_placement,
    roles.no_system_messages,
    server_tools.unpaired_server_tool,
    reasoning.lone_reasoning,
    reasoning.trailing_thinking,
    respellings.reply_id,
    # Tools go, then the schemas of the rest are rewritten, and then names and keys get their aliases.
    tools.repeated_tool,
    tools.refused_tool,
    tools.tool_count,
    tools.missing_tool_config,
    tools.schema_root,
    tools.schema_keywords,
    tools.json_schema_field,
    tools.schema_root_union,
    tools.plain_schemas,
    tools.refused_keyword,
    tools.tool_options,
    tools.strict_schema,
    tools.schema_constraints,
    tools.schema_skeleton,
    tools.openapi_schemas,
    aliases.property_alias,
    aliases.plain_property_alias,
    aliases.tool_alias,
    aliases.plain_tool_alias,
    tools.tool_description,
    tools.empty_description,
)

# A cut can part a late result from its call, or leave a system message out of place.
RULES_AFTER_A_SHRINK = (pairing.orphan_result, server_tools.unpaired_server_tool, roles.system_placement)

# These judge the request as it will be sent, so they run after the ladder.
FINAL_RULES = (
    roles.calls_as_text,
    roles.no_system_role,
    roles.call_follows_user,
    roles.opening_turn,
    roles.reply_after_results,
    roles.turn_opens_with_thinking,
    roles.alternate_roles,
    respellings.calls_apart,
    respellings.one_call_at_a_time,
    roles.prefill_whitespace,
    roles.no_prefill,
    reasoning.missing_reasoning,
    cache_marks.top_level_cache_mark,
    cache_marks.plain_cache_marks,
    cache_marks.cache_mark_count,
    cache_marks.cache_mark_order,
)

# It works on bytes, before the request can be read, so it is no rule of the three kinds.
LONE_SURROGATE = "lone-surrogate"
SURROGATE_RULE = Rule(
    name=LONE_SURROGATE,
    summary="Replaces half of a character, which a tool leaves when it cuts its output, with U+FFFD.",
    errors=("The request body is not valid JSON: no low surrogate in string",),
)

RULES: tuple[Rule, ...] = (*PART_RULES, *MESSAGE_RULES, *HISTORY_RULES, *FINAL_RULES)
RULE_NAMES = (LONE_SURROGATE, *(rule.name for rule in RULES))


def is_allowed(rule: Rule, dialect: DialectName, profile: Profile) -> bool:
    """Whether the rule belongs to this dialect, and the operator has not switched it off."""
    return (not rule.dialects or dialect in rule.dialects) and rule.name not in profile.rules_off


def is_in_force(rule: Rule, dialect: DialectName, profile: Profile) -> bool:
    if not is_allowed(rule, dialect, profile):
        return False
    if rule.taught or rule.name in profile.rules_on:
        return True
    if rule.on_refusal:
        return False
    waits = profile.asks_first or rule.name in profile.waiting
    return not waits or rule.precaution or not profile.told.isdisjoint(rule.limits)


def mends_surrogates(profile: Profile) -> bool:
    return not profile.asks_first or LONE_SURROGATE in profile.rules_on


def limits_in_force(profile: Profile) -> Profile:
    """The profile, less the table's numbers that nobody has shown to hold at this host."""
    if not profile.asks_first:
        return profile
    held = profile.told.union(*(rule.limits for rule in RULES if rule.name in profile.rules_on))
    lifted: dict[str, Any] = {name: None for name in _NUMBERS if name not in held}
    return replace(profile, **lifted)
