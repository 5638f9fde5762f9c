"""A user-supplied table, whose columns are looked up by role or by conventional name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Self

from oddsky.etl.readers.tables.column import Column, normalize_name
from oddsky.schema.records import Indices

# How many names an error message lists.
MAX_REPORTED_COLUMNS = 20
MAX_REPORTED_ALIASES = 5


@dataclass(frozen=True)
class UserTable:
    """Columns that are looked up by name, ignoring letter case, spaces and underscores.

    A role is what a reader needs a column for, such as `ra` or `flux`.

    Attributes:
        columns: The columns that have no assigned role.
        keywords: The file's header, with upper-case keys.
        assigned_columns: The columns that the user assigned with `--column`, by lower-case role.
        unit_overrides: The units that the user set with `--unit`, by normalized role or column name.
    """

    columns: tuple[Column, ...]
    keywords: Mapping[str, Any] = field(default_factory=dict)
    assigned_columns: Mapping[str, Column] = field(default_factory=dict)
    unit_overrides: Mapping[str, str] = field(default_factory=dict)
    # The normalized names that have been looked up. Tables derived from this one share the set.
    _requested_keys: set[str] = field(default_factory=set)

    def __len__(self) -> int:
        first_column, *_ = (*self.columns, *self.assigned_columns.values())
        return len(first_column.cells)

    def assign_roles(self, column_names: Mapping[str, str], units: Mapping[str, str] | None = None) -> Self:
        """Return a copy of the table with the user's column roles and units.

        Args:
            column_names: The name of the column to use for each role.
            units: The unit for each role or column name.

        Raises:
            ValueError: If a column does not exist, or its name is ambiguous.
        """
        assigned_columns = {}
        for role, name in column_names.items():
            exact_matches = [column for column in self.columns if column.name == name]
            column = exact_matches[0] if len(exact_matches) == 1 else self.find_column(name)
            if column is None:
                raise ValueError(f"there is no column {name} to use as {role}; {self._describe_columns()}")
            assigned_columns[role.lower()] = column
        return replace(
            self.drop_columns(*assigned_columns.values()),
            assigned_columns=assigned_columns,
            unit_overrides={normalize_name(role): unit for role, unit in (units or {}).items()},
            _requested_keys=set(),
        )

    def select_rows(self, row_indices: Indices) -> Self:
        """Return a table with only the rows at `row_indices`."""
        return replace(
            self,
            columns=tuple(column.select_rows(row_indices) for column in self.columns),
            assigned_columns={
                role: column.select_rows(row_indices) for role, column in self.assigned_columns.items()
            },
        )

    def drop_columns(self, *columns: Column) -> Self:
        """Return a table without `columns`, so that they cannot match another role."""
        # `find_column` may return a copy of a column, but the copy has the same cells.
        dropped_ids = {id(column.cells) for column in columns}
        return replace(
            self, columns=tuple(column for column in self.columns if id(column.cells) not in dropped_ids)
        )

    def find_column(self, role: str, *aliases: str, unit_role: str = "") -> Column | None:
        """Return the column assigned to a role, or else the first that has its name or an alias, or None.

        Args:
            role: The role, which is also the preferred column name.
            *aliases: Other column names, in order of preference.
            unit_role: Another role whose unit override also applies to this column.

        Raises:
            ValueError: If two columns match equally well.
        """
        names = (role, *aliases)
        keys = [normalize_name(name) for name in names]
        self._requested_keys.update(keys)
        column = self._match_column(names, keys)
        if column is None:
            return None
        extra_keys = (column.full_key, column.base_key, unit_role)
        self._requested_keys.update(extra_keys)
        for key in (*keys, *extra_keys):
            if key in self.unit_overrides:
                return replace(column, declared_unit=self.unit_overrides[key])
        return column

    def require_column(self, role: str, *aliases: str) -> Column:
        """Return a column as `find_column` does, but raise ValueError if there is none."""
        if column := self.find_column(role, *aliases):
            return column
        expected_names = " or ".join((role, *aliases[:MAX_REPORTED_ALIASES]))
        raise ValueError(
            f"no column is called {expected_names}; {self._describe_columns()}. "
            f"Assign one with --column {role}=NAME"
        )

    def require_roles_used(self) -> None:
        """Raise ValueError for a `--column` or `--unit` role that was never looked up, such as a typo."""
        for option, roles in (("--column", self.assigned_columns), ("--unit", self.unit_overrides)):
            for role in roles:
                if normalize_name(role) not in self._requested_keys:
                    raise ValueError(
                        f"{option} names {role}, which is not a column role for this type of file"
                    )

    def _match_column(self, names: tuple[str, ...], keys: list[str]) -> Column | None:
        for role, column in self.assigned_columns.items():
            if normalize_name(role) in keys:
                return column
        lower_case_names = [name.lower() for name in names]
        for get_key in (attrgetter("full_key"), attrgetter("base_key")):
            for key in keys:
                matches = [column for column in self.columns if get_key(column) == key]
                exact_matches = [column for column in matches if column.name.lower() in lower_case_names]
                best_matches = exact_matches or matches
                if len(best_matches) > 1:
                    raise ValueError(
                        f"columns {' and '.join(column.name for column in best_matches)} could each be "
                        f"{names[0]}. Rename one, or choose with --column {names[0]}=NAME"
                    )
                if best_matches:
                    return best_matches[0]
        return None

    def _describe_columns(self) -> str:
        column_names = ", ".join(column.name for column in self.columns[:MAX_REPORTED_COLUMNS])
        suffix = " and more" if len(self.columns) > MAX_REPORTED_COLUMNS else ""
        return f"the table has {column_names}{suffix}"
