//! Rows of text in aligned columns.

use std::fmt;

use crate::format::wrap;

/// A column that is wrapped keeps this much, whatever the others take.
const NARROWEST: usize = 12;

/// The first row is the header. The first `labels` columns are set to the left.
pub struct Table {
    pub labels: usize,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(labels: usize, header: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { labels, rows: vec![header.into_iter().map(|name| name.to_string()).collect()] }
    }

    /// The same within `width` characters. Long cells of one column go on in rows of their own.
    pub fn wrapped(self, column: usize, width: usize) -> Self {
        let widths = self.widths();
        let others = widths.iter().map(|width| width + 2).sum::<usize>() - widths[column];
        let room = width.saturating_sub(others).max(NARROWEST);
        let mut rows = Vec::new();
        for mut row in self.rows {
            for line in wrap(&row[column], room) {
                row[column] = line;
                rows.push(std::mem::replace(&mut row, vec![String::new(); widths.len()]));
            }
        }
        Self { rows, ..self }
    }

    fn widths(&self) -> Vec<usize> {
        let width = |column| {
            let cells = self.rows.iter().filter_map(|row: &Vec<String>| row.get(column));
            cells.map(|cell: &String| cell.chars().count()).max().unwrap_or(0)
        };
        (0..self.rows.first().map_or(0, Vec::len)).map(width).collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.widths();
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
