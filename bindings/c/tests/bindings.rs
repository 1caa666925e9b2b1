//! The header and the Fortran module say what the library does.

use std::fs;
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn generated_header() -> String {
    let config = cbindgen::Config::from_file(Path::new(ROOT).join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config);
    let mut header = Vec::new();
    builder.with_src(Path::new(ROOT).join("src/lib.rs")).generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn the_header_is_current() {
    let (path, generated) = (Path::new(ROOT).join("include/ftcore.h"), generated_header());
    if std::env::var_os("FTCORE_WRITE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == generated, "run `make header`");
}

#[test]
fn the_fortran_module_has_every_constant_and_function() {
    let module = include_str!("../fortran/ftcore.f90");
    let (mut constants, mut functions) = (0, 0);
    for line in generated_header().lines() {
        let expected = match line.split([' ', '(']).collect::<Vec<_>>()[..] {
            ["#define", name, value] => {
                constants += 1;
                format!(":: {name} = {value}\n")
            }
            ["int", name, ..] => {
                functions += 1;
                format!("name=\"{name}\"")
            }
            _ => continue,
        };
        assert!(module.contains(&expected), "the module lacks {expected}");
    }
    assert!(constants > 0 && functions > 0, "the header was not understood");
}
