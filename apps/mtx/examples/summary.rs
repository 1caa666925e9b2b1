//! Reads a file to its end and prints its shape and two sums: `cargo run --example summary -- FILE`.

use std::process::ExitCode;

fn summarise(path: &std::ffi::OsStr) -> mtx::Result<String> {
    let reader = mtx::Reader::open(path)?;
    let mtx::Header { rows, cols, .. } = *reader.header();
    let (mut sum, mut weighted) = (0.0, 0.0);
    for entry in reader {
        let mtx::Entry { row, col, value } = entry?;
        sum += value;
        weighted += (row as f64 + 2.0 * col as f64 + 3.0) * value;
    }
    Ok(format!("{rows} x {cols}, sum {sum}, sum weighted by i + 2j {weighted}"))
}

fn main() -> ExitCode {
    let Some(path) = std::env::args_os().nth(1) else {
        eprintln!("usage: summary FILE");
        return ExitCode::from(2);
    };
    match summarise(&path) {
        Ok(summary) => println!("{summary}"),
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
