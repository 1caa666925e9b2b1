//! Rows of text in aligned columns.

use std::fmt;

/// The first row is the header. The first `labels` columns are set to the left.
pub struct Table {
    pub labels: usize,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(labels: usize, header: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { labels, rows: vec![header.into_iter().map(|name| name.to_string()).collect()] }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column| {
            let cells = self.rows.iter().filter_map(|row: &Vec<String>| row.get(column));
            cells.map(|cell: &String| cell.chars().count()).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.rows.first().map_or(0, Vec::len)).map(width).collect();
        for row in &self.rows {
            let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
                if column < self.labels {
                    format!("  {cell:<width$}")
                } else {
                    format!("  {cell:>width$}")
                }
            });
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}

/// A time to three digits or so, in the unit that suits it.
pub fn time(seconds: f64) -> String {
    const UNITS: [(f64, &str); 5] =
        [(31_557_600.0, "y"), (86400.0, "d"), (3600.0, "h"), (60.0, "min"), (1.0, "s")];
    let unit = UNITS
        .into_iter()
        .find(|&(size, name)| seconds >= if name == "s" { size } else { 2.0 * size });
    let (size, name) = unit.unwrap_or((1e-3, "ms"));
    format!("{} {name}", figure(seconds / size))
}

/// A number to three digits, or to its last whole one.
pub fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 6.0) as usize)
}

/// How JSON spells a variant.
pub fn word(variant: impl serde::Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}
