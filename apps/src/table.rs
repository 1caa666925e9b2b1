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
