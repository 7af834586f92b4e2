"""An operation's body: its fields as arguments if it is one plain object, and otherwise one argument."""

from functools import partial
from typing import Any

from plugbridge.adapters.openapi.bodies import Writer, Written, upload_beside, writer_for
from plugbridge.adapters.openapi.fixed import Fixed
from plugbridge.adapters.openapi.keys import spreads
from plugbridge.adapters.openapi.operation import Body, Operation, Schema, Unservable
from plugbridge.adapters.openapi.parameter_slots import ParameterSlots
from plugbridge.adapters.openapi.schemas import Schemas
from plugbridge.adapters.openapi.slots import Slot
from plugbridge.adapters.openapi.values import Invalid


class BodySlots:
    """An operation with no body. The subclasses have one."""

    # Whether arguments that have no slot are further fields.
    is_open = False

    def __init__(self) -> None:
        self.slots: list[Slot] = []

    def missing(self, values: dict[Slot, Any], others: dict[str, Any]) -> list[Slot]:
        """The fields that an optional body needs, now that it is sent."""
        return []

    def write(self, values: dict[Slot, Any], others: dict[str, Any]) -> Written | None:
        return None


class _Whole(BodySlots):
    def __init__(self, body: Body, writer: Writer, fixed: Fixed, taken: list[str]) -> None:
        fixed.refuse_among(writer.shape.properties, f"its {writer.media_type} body, which is one argument")
        self._writer = writer
        self.slots = [
            Slot(
                name="body",
                location="body",
                schema=writer.schema(),
                required=body.required,
                description=body.description,
                check=partial(writer.check, taken=taken),
            )
        ]

    def write(self, values: dict[Slot, Any], others: dict[str, Any]) -> Written | None:
        return self._writer.write(values[self.slots[0]]) if self.slots[0] in values else None


class _Fields(BodySlots):
    def __init__(self, writer: Writer, taken: list[str], *, is_open: bool, always_sent: bool) -> None:
        super().__init__()
        self.is_open = is_open
        self._writer = writer
        self._taken = taken
        self._always_sent = always_sent
        self._needed: list[Slot] = []
        self._fixed: dict[str, Any] = {}

    def add(self, name: str, schema: Schema, *, needed: bool) -> None:
        slot = Slot(
            name=name,
            location="body",
            schema=self._writer.field_schema(name, schema),
            required=needed and self._always_sent,
            check=partial(self._writer.check_field, name, taken=self._taken),
        )
        self.slots.append(slot)
        if needed and not slot.required:
            slot.note = "Required if any field of the body is given."
            self._needed.append(slot)

    def fix(self, name: str, schema: Schema, fixed: Fixed) -> None:
        check = partial(self._writer.check_field, name, taken=[])
        self._fixed[name] = fixed.value(name, self._writer.field_schema(name, schema), check)

    def missing(self, values: dict[Slot, Any], others: dict[str, Any]) -> list[Slot]:
        if others or any(slot in values for slot in self.slots):
            return [slot for slot in self._needed if slot not in values]
        return []

    def write(self, values: dict[Slot, Any], others: dict[str, Any]) -> Written | None:
        given = {slot.name: values[slot] for slot in self.slots if slot in values}
        if others:
            # A further field must not be one that has an argument of its own, or is read-only.
            self._writer.check(others, [*self._taken, *self._writer.shape.properties])
            given |= self._writer.shape.with_integers(others)
        if given or self._always_sent:
            return self._writer.write(given | self._fixed)
        return None


class _FieldsOrUpload(BodySlots):
    """A body that is sent as multipart only if it is given a field that only multipart has."""

    def __init__(self, plain: BodySlots, upload: BodySlots) -> None:
        self.is_open = plain.is_open
        self._plain, self._upload = plain, upload
        self._parts = {slot.name: slot for slot in upload.slots}
        names = {slot.name for slot in plain.slots}
        self._own = [slot for slot in upload.slots if slot.name not in names]
        self.slots = [*plain.slots, *self._own]
        self._required = [slot for slot in (*plain.slots, *upload.slots) if slot.required]
        for slot in self.slots:
            if slot in self._own:
                slot.required, slot.note = False, "Only for an upload."
            elif slot.name not in self._parts:
                slot.required, slot.note = False, "Not for an upload."
            elif not self._parts[slot.name].required:
                slot.required = False

    def missing(self, values: dict[Slot, Any], others: dict[str, Any]) -> list[Slot]:
        body, given = self._chosen(values)
        needed = [slot for slot in body.slots if slot in self._required and slot not in given]
        names = {slot.name for slot in (*needed, *body.missing(given, others))}
        return [slot for slot in self.slots if slot.name in names]

    def write(self, values: dict[Slot, Any], others: dict[str, Any]) -> Written | None:
        body, given = self._chosen(values)
        if body is self._upload:
            strays = [slot.name for slot in self.slots if slot in values and slot.name not in self._parts]
            if strays := strays + ([] if body.is_open else list(others)):
                raise Invalid(f"cannot have {strays[0]} in an upload")
            for slot, value in given.items():
                slot.check(value)
        return body.write(given, others)

    def _chosen(self, values: dict[Slot, Any]) -> tuple[BodySlots, dict[Slot, Any]]:
        if all(values.get(slot) is None for slot in self._own):
            return self._plain, values
        shared = (slot for slot in self.slots if slot in values and slot.name in self._parts)
        return self._upload, {self._parts[slot.name]: values[slot] for slot in shared}


def body_slots(operation: Operation, schemas: Schemas, fixed: Fixed, parameters: ParameterSlots) -> BodySlots:
    body = operation.body
    if body is None:
        return BodySlots()
    try:
        writer = writer_for(body, schemas)
    except Unservable:
        if body.required:
            raise
        return BodySlots()
    plain = _slots(operation.method, body, writer, schemas, fixed, parameters)
    upload = upload_beside(writer, body, schemas)
    if upload is None or not isinstance(plain, _Fields):
        return plain
    # The model could shed a fixed field by choosing the body that lacks it.
    if any(name in fixed for name in writer.shape.properties.keys() ^ upload.shape.properties.keys()):
        return plain
    try:
        return _FieldsOrUpload(plain, _slots(operation.method, body, upload, schemas, fixed, parameters))
    except Unservable:
        return plain


def _slots(
    method: str, body: Body, writer: Writer, schemas: Schemas, fixed: Fixed, parameters: ParameterSlots
) -> BodySlots:
    taken = parameters.reserved if writer.is_form else fixed.names
    shape = writer.shape
    fields = schemas.fields(writer.media.schema) if writer.has_fields else None
    is_closed = any(branch.get("additionalProperties") is False for branch in shape.branches)
    if fields is not None and (fields.properties or is_closed or not fields.is_open):
        properties, required = fields.properties, set(fields.required)
        is_open = fields.is_open and not is_closed
    elif writer.files():
        # A file needs an argument of its own, so a union's fields are offered side by side.
        properties, required, is_open = shape.properties, set(), False
    else:
        return _Whole(body, writer, fixed, taken)

    # Services often refuse a POST with no JSON at all, though their documents call its body optional.
    expects_json = method in ("POST", "PUT", "PATCH") and not writer.is_form
    may_be_empty = not required and not shape.says("minProperties")
    has_fixed = any(name in fixed for name in properties)
    always_sent = body.required or has_fixed or (expects_json and may_be_empty)
    slots = _Fields(writer, taken, is_open=is_open, always_sent=always_sent)
    for name, schema in properties.items():
        if name in fixed:
            slots.fix(name, schema, fixed)
        elif not (writer.is_form and parameters.is_operators(name, name in required)):
            encoding = writer.media.encodings.get(name)
            if writer.is_form and encoding and encoding.style and spreads(encoding.style):
                fixed.refuse_among(shape.field(name).properties, name)
            slots.add(name, schema, needed=name in required)
    return slots
