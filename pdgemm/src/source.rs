//! Where the input comes from, and how each process takes its own part of it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ftcore::{Error, Result, Step};

use crate::layout::{Cyclic, Line};
use crate::process::Process;
use crate::random::uniform;

/// Where the elements of a matrix come from. They must be finite.
#[derive(Clone)]
#[non_exhaustive]
pub enum Source {
    /// Uniform in [−1, 1), and a function of this seed and the position alone.
    Random(u64),
    /// A Matrix Market file. Every compute rank streams it and keeps its own elements.
    File(PathBuf),
    /// A function of the row and the column, which count from 0. See [`Source::from_fn`].
    Function(Arc<dyn Fn(usize, usize) -> f64 + Send + Sync>),
}

/// The name, source and extents of a matrix.
pub(crate) type Described<'a> = (&'static str, &'a Source, [usize; 2]);

impl Source {
    /// The matrix with `element(row, column)` at every position.
    pub fn from_fn(element: impl Fn(usize, usize) -> f64 + Send + Sync + 'static) -> Self {
        Self::Function(Arc::new(element))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Random(seed) => f.debug_tuple("Random").field(seed).finish(),
            Self::File(path) => f.debug_tuple("File").field(path).finish(),
            Self::Function(_) => f.write_str("Function"),
        }
    }
}

/// A Matrix Market file whose header has been read.
///
/// A process that opens its files when it starts, before `ftcore::main`, can replace a lost rank
/// even if they are gone by then.
#[derive(Clone, Debug)]
pub struct MatrixFile {
    pub(crate) path: PathBuf,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl MatrixFile {
    /// Where it is.
    pub fn path(&self) -> &std::path::Path {
        &self.path
    }

    /// Reads the header.
    pub fn open(path: PathBuf) -> Result<Self> {
        let header = *read_header(&path)?.header();
        Ok(Self { path, rows: header.rows, columns: header.cols })
    }
}

fn read_header(path: &Path) -> Result<mtx::Reader> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        let path = path.display();
        return Err(Error::input(format!("{path}: not a regular file, which every rank can read")));
    }
    mtx::Reader::open(path).map_err(bad_file)
}

pub(crate) fn bad_file(error: mtx::Error) -> Error {
    Error::input(error.to_string())
}

/// Opens the file of matrix `name`, which must have the given extents.
pub(crate) fn open(name: &str, path: &Path, [rows, columns]: [usize; 2]) -> Result<mtx::Reader> {
    let reader = read_header(path)?;
    let header = reader.header();
    if [header.rows, header.cols] != [rows, columns] {
        let found = format!("{} x {}", header.rows, header.cols);
        let cause = format!("{name} is {found}, but the product needs {rows} x {columns}");
        return Err(bad_file(reader.refuse(cause)));
    }
    Ok(reader)
}

/// Fills a compute rank's blocks of A, B and, unless β is 0, C.
pub(crate) fn load(step: &Step, process: &Process, [a, b, c]: [Described; 3]) -> Result<()> {
    let Process { layout, place, .. } = process;
    if !layout.is_compute(*place) {
        return Ok(());
    }
    let (rows, columns) = (layout.outer(Line::Column), layout.outer(Line::Row));
    let (inner_a, inner_b) = (layout.inner(Line::Row), layout.inner(Line::Column));
    let blocks = [
        (a, process.a.elements, [(inner_a, place.column), (rows, place.row)], true),
        (b, process.b.elements, [(inner_b, place.row), (columns, place.column)], false),
        (c, process.addend, [(rows, place.row), (columns, place.column)], false),
    ];
    for ((name, source, extents), array, shares, transposed) in blocks {
        let mut elements = step.local_mut(&array)?;
        if elements.is_empty() {
            continue;
        }
        let mut block = Block { name, elements: &mut elements, shares, transposed };
        match source {
            Source::Random(seed) => block.compute(|row, column| uniform(*seed, row, column)),
            Source::Function(element) => block.compute(&**element),
            Source::File(path) => block.read(open(name, path, extents)?),
        }?;
    }
    Ok(())
}

/// One process's part of a matrix.
struct Block<'a> {
    name: &'a str,
    elements: &'a mut [f64],
    /// For the stored rows and the stored columns: how they are dealt out, and to whom.
    shares: [(Cyclic, usize); 2],
    transposed: bool,
}

impl Block<'_> {
    fn width(&self) -> usize {
        self.shares[1].0.count(0).max(1)
    }

    fn compute(&mut self, element: impl Fn(usize, usize) -> f64) -> Result<()> {
        let [rows, columns] = self.shares.map(|(cyclic, owner)| cyclic.indices(owner));
        let width = self.width();
        for (stored, &i) in self.elements.chunks_mut(width).zip(&rows) {
            for (stored, &j) in stored.iter_mut().zip(&columns) {
                let (row, column) = if self.transposed { (j, i) } else { (i, j) };
                *stored = element(row, column);
                if !stored.is_finite() {
                    return Err(Error::input(format!(
                        "{}[{row}, {column}] is {stored}",
                        self.name
                    )));
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, mut reader: mtx::Reader) -> Result<()> {
        let ([(rows, row_owner), (columns, column_owner)], width) = (self.shares, self.width());
        self.elements.fill(0.0);
        while let Some(entry) = reader.next() {
            let mtx::Entry { row, col, value } = entry.map_err(bad_file)?;
            let (i, j) = if self.transposed { (col, row) } else { (row, col) };
            if rows.owner(i) == row_owner && columns.owner(j) == column_owner {
                let stored = &mut self.elements[rows.local(i) * width + columns.local(j)];
                *stored += value;
                if !stored.is_finite() {
                    return Err(bad_file(reader.refuse("the sum of duplicate entries overflows")));
                }
            }
        }
        Ok(())
    }
}
