"""Tables that give each record a row of its own, and each of its clips a further row, as REDCap's do."""

from collections import defaultdict
from dataclasses import replace

from onetake.data.labels.tables import LabelTable, Row, header_key
from onetake.data.names import is_patient_column
from onetake.data.wording import counted, listed


def with_records(table: LabelTable) -> LabelTable:
    """Each clip's row with its record's values, in the columns that no clip's row fills."""
    file, columns = table.file_column, table.columns
    assert file is not None
    clips, records = (
        [row for row in table.rows if bool(row.cells[file]) == named] for named in (True, False)
    )
    keys = [
        at
        for at, name in enumerate(columns)
        if at != file and (at == 0 or is_patient_column(name) or header_key(name).endswith("id"))
    ]
    key = next(
        (at for at in keys if {r.cells[at] for r in records} & {r.cells[at] for r in clips} - {""}), None
    )
    if key is None:
        return table
    empty = [at for at in range(len(columns)) if not any(row.cells[at] for row in clips)]
    by_key, filled, unclear = defaultdict(list), [], []
    for row in records:
        by_key[row.cells[key]].append(row)
    for number, cells in clips:
        own, cells = by_key.get(cells[key], []) if cells[key] else [], list(cells)
        # A record may have a row for each visit. The one most like the clip's row is of its visit.
        likeness = {
            row.number: sum(a == b != "" for a, b in zip(row.cells, cells, strict=False)) for row in own
        }
        for at in empty:
            best = max((likeness[row.number] for row in own if row.cells[at]), default=0)
            values = {row.cells[at] for row in own if row.cells[at] and likeness[row.number] == best}
            unclear += [f"{columns[at]} in row {number}"] * (len(values) > 1)
            cells[at] = values.pop() if len(values) == 1 else ""
        filled.append(Row(number, cells))
    if not (taken := [columns[at] for at in empty if any(row.cells[at] for row in filled)]) and not unclear:
        return table
    notes = [
        f"In {table.path.name}, clips take {listed(taken)} from the rows of their '{columns[key]}'."
    ] * bool(taken)
    notes += [counted("value", "left unknown, since the record's rows disagree", unclear)] * bool(unclear)
    used = {row.cells[key] for row in clips}
    spare = [row for row in records if row.cells[key] not in used]
    return replace(table, rows=sorted(filled + spare), notes=[*table.notes, *notes])
