//! Files as people have them, and files that must be refused.

use std::io::Write;
use std::path::PathBuf;

use mtx::{Entry, Reader};

type Dense = Vec<Vec<f64>>;

fn read(bytes: &[u8]) -> mtx::Result<Dense> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let reader = Reader::open(&file)?;
    let header = *reader.header();
    reader.check_memory(8 * header.rows as u128 * header.cols as u128, 1 << 30)?;
    let mut dense = vec![vec![0.0; header.cols]; header.rows];
    for (count, entry) in (1..).zip(reader) {
        let Entry { row, col, value } = entry?;
        dense[row][col] += value;
        assert!(count <= header.max_entries());
    }
    Ok(dense)
}

fn file(kind: &str, body: &str) -> String {
    format!("%%MatrixMarket matrix {kind}\n{}\n", body.replace(';', "\n"))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The text with the value that ends each entry spelt another way.
fn respelt(text: &str, spell: fn(f64) -> String) -> String {
    let is_data = |line: &str| !line.trim().is_empty() && !line.trim().starts_with('%');
    let pattern = text.to_lowercase().contains(" pattern ");
    let mut seen = 0;
    let respell = |line: &str| {
        seen += usize::from(is_data(line));
        let mut words: Vec<String> = line.split_whitespace().map(String::from).collect();
        if is_data(line) && seen > 1 && !pattern {
            let value = words.pop().unwrap();
            words.push(spell(value.parse().unwrap()));
        }
        words.join(" ") + "\n"
    };
    text.lines().map(respell).collect()
}

fn saved_again(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let each_line = |before: &str, after: &str| -> String {
        text.lines().map(|line| format!("{before}{line}{after}")).collect()
    };
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}% é\n{text}").encode_utf16().flat_map(unit).collect()
    };
    let (front, back) = text.as_bytes().split_at(text.len() / 2);
    let windows = format!("\u{feff}{}", each_line("", "\r\n"));
    vec![
        ("gzip", gzip(text.as_bytes())),
        ("gzip in two members", [gzip(front), gzip(back)].concat()),
        ("gzip of a Windows file", gzip(windows.as_bytes())),
        ("byte-order mark and CRLF", windows.into()),
        ("CR", each_line("", "\r").into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("tabs", text.replace(' ', "\t").into()),
        ("indented and padded", each_line(" \t ", "  \n").into()),
        ("blank lines", each_line("\n \t\n", "\n\n").into()),
        ("comment lines", each_line("% MatrixMarket 1 2 3\n", "\n  %\n").into()),
        ("trailing comments", each_line("", " % 1 2 3\n").into()),
        ("long comments", each_line("", &format!("\n%{}\n", "x".repeat(70_000))).into()),
        ("Latin-1 comment", [text.as_bytes(), b"\n% \xe9\xff\n"].concat()),
        ("no last line end", text.trim_end().into()),
        ("one percent sign", text.replacen("%%M", "%M", 1).into()),
        ("upper case", text.to_uppercase().into()),
        ("lower case", text.to_lowercase().into()),
        ("plus signs", respelt(text, |v| format!("{v:+}")).into()),
        (
            "Fortran exponents",
            respelt(text, |v| format!("{v:.17E}").replace('E', "D+").replace("+-", "-")).into(),
        ),
        ("bare points", respelt(text, bare_point).into()),
    ]
}

fn bare_point(value: f64) -> String {
    match value.abs() {
        _ if value.fract() == 0.0 => format!("{value}."),
        ..1.0 => value.to_string().replacen("0.", ".", 1),
        _ => value.to_string(),
    }
}

fn read_in_every_form(text: &str) -> Dense {
    let clean = read(text.as_bytes()).unwrap();
    for (form, bytes) in saved_again(text) {
        assert_eq!(read(&bytes).unwrap_or_else(|error| panic!("{form}: {error}")), clean, "{form}");
    }
    clean
}

#[test]
fn every_kind_of_file_gives_its_matrix_however_it_is_saved() {
    let general = vec![vec![0.5, 0.0, 150.0], vec![-12.0, 2.0, 0.0]];
    let symmetric = vec![vec![1.0, 2.0, 3.0], vec![2.0, 4.0, 0.0], vec![3.0, 0.0, 6.0]];
    let skew = vec![vec![0.0, -1.0, -2.0], vec![1.0, 0.0, -3.0], vec![2.0, 3.0, 0.0]];
    let cases = [
        ("coordinate real general", "2 3 4;1 3 150;1 1 0.5;2 2 2;2 1 -12", &general),
        ("coordinate real general", "2 3 5;1 3 100;1 1 0.5;2 2 2;2.0 1e0 -12;1 3 50", &general),
        ("array real general", "2 3;0.5;-12;0;2;150;0", &general),
        ("coordinate integer symmetric", "3 3 5;1 1 1;2 1 2;3 1 3;2 2 4;3 3 6", &symmetric),
        ("coordinate real symmetric", "3 3 5;1 1 1;1 2 2;1 3 3;2 2 4;3 3 6", &symmetric),
        ("coordinate real hermitian", "3 3 6;1 1 1;2 1 2;3 1 1;3 1 2;2 2 4;3 3 6", &symmetric),
        ("array integer symmetric", "3 3;1;2;3;4;0;6", &symmetric),
        ("coordinate real skew-symmetric", "3 3 4;2 1 1;3 1 2;2 2 0;3 2 3", &skew),
        ("coordinate real skew-symmetric", "3 3 3;1 2 -1;1 3 -2;2 3 -3", &skew),
        ("array real skew-symmetric", "3 3;1;2;3", &skew),
        ("coordinate pattern symmetric", "2 2 2;1 1;2 1", &vec![vec![1.0, 1.0], vec![1.0, 0.0]]),
        ("coordinate real general", "1 2 0", &vec![vec![0.0, 0.0]]),
        ("array real general", "0 0", &vec![]),
    ];
    for (kind, body, expected) in cases {
        assert_eq!(&read_in_every_form(&file(kind, body)), expected, "{kind}: {body}");
    }
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    let general = |body| file("coordinate real general", body);
    let cases = [
        (String::new(), 1, "holds no matrix"),
        ("% note\n2 2 1\n1 1 1\n".into(), 2, "banner is missing"),
        ("%%MatrixMarkt matrix array real general\n% a\n1 1\n".into(), 1, "`%%MatrixMarkt "),
        ("% a\n%Matrix Market matrix array real general\n1 1\n".into(), 2, "`%Matrix Market"),
        ("%%MatrixMarket vector array real general\n".into(), 1, "object is `vector`"),
        (file("coordinate real", "1 1 0"), 1, "a symmetry"),
        (file("coordinate complex general", "1 1 1;1 1 1 0"), 1, "complex"),
        (file("array pattern general", "1 1"), 1, "cannot be pattern"),
        (file("coordinate real lower", "1 1 0"), 1, "symmetry is `lower`"),
        (general("% only this"), 2, "truncated"),
        (general("2 2"), 2, "rows, columns and entries"),
        (general("-2 2 0"), 2, "out of range"),
        (general("2 2 3;1 1 1;2 2 1"), 4, "ends after 2 of 3"),
        (general("2 2 2;1 1 1;2 2"), 4, "found `2 2`"),
        (general("2 2 1;1 1 1;2 2 1"), 4, "more entries"),
        (general("2 2 1;0 1 1"), 3, "count from 1"),
        (general("2 2 1;;1 3 1").replace('\n', "\r\n"), 4, "column index 3 is out of range"),
        (general("2 2 1;1.5 1 1"), 3, "not a whole number"),
        (general("2 2 1;1 1 1 2"), 3, "one real value"),
        (general("2 2 1;1 1 NaN"), 3, "not finite"),
        (general("2 2 1;1 1 -inf"), 3, "not finite"),
        (general("2 2 1;1 1 1D999"), 3, "not finite"),
        (general("2 2 1;1 1 1,5"), 3, "decimal point"),
        (general("2 2 1;1 1 \x1b[2J"), 3, "`\\x1b[2J` is not a number"),
        (general("2 2 1") + &"1".repeat(5000), 3, "longer than"),
        (general("2 2 99999999999;1 1 1"), 2, "more than the file holds"),
        (general("999999999 999999999 1;1 1 1"), 2, "more than the memory holds"),
        (
            file("array real general", "18446744073709551615 18446744073709551615;1"),
            2,
            "file holds",
        ),
        (file("array real general", "2 2;1 2;3 4"), 3, "one real value"),
        (file("array integer general", "1 1;1.5"), 3, "says integer"),
        (file("array real symmetric", "1 2;1;2"), 2, "square"),
        (file("coordinate real symmetric", "2 2 2;2 1 1;1 2 1"), 4, "one on line 3"),
        (file("coordinate real skew-symmetric", "2 2 1;1 1 1"), 3, "zero diagonal"),
    ];
    for (text, line, cause) in cases {
        let error = read(text.as_bytes()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error} lacks {cause}");
        assert_eq!(error.line(), Some(line), "{error}");
    }
    let error = Reader::open("no/such.mtx").unwrap_err().to_string();
    assert!(error.starts_with("no/such.mtx: cannot be read"), "{error}");
}

#[test]
fn a_gzip_file_that_is_cut_or_damaged_is_refused() {
    let mut bytes = gzip(file("array real general", "2 1;1.25;2.5").as_bytes());
    for length in 0..bytes.len() {
        assert!(read(&bytes[..length]).is_err(), "cut to {length} bytes");
    }
    let checksum = bytes.len() - 8;
    bytes[checksum] ^= 1;
    assert!(read(&bytes).unwrap_err().to_string().contains("damaged"));
}

fn tar(members: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, text) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

const BOEING: &str = "A title                 KEY
             3             1             1             1
rsa                        1             1             1             0
(40I2)          (40I2)          (3E25.17)
 1 2
 1
  7.0
";

#[test]
fn an_archive_gives_the_member_that_is_named_as_its_matrix() {
    let [a, b] = ["1 1;7", "1 1;8"].map(|body| file("array real general", body));
    let long = format!("{0}/{0}.mtx", "k".repeat(120));
    for members in [
        &[("k/k.mtx", &*a)][..],
        &[("k/k_b.mtx", &b), ("k/README.txt", "hi"), ("k/k.mtx", &a), ("k/k_coord.mtx", &b)],
        &[("k_b/k_b_b.mtx", &b), ("k_b/k_b.mtx", &a)],
        &[("k_b.mtx", &b), ("k.mtx", &a)],
        &[("any/._other.mtx", "junk"), ("any/other.mtx", &a)],
        &[("other.mtx", &b), (&long, &a)],
    ] {
        assert_eq!(read(&gzip(&tar(members))).unwrap(), [[7.0]], "{members:?}");
        assert_eq!(read(&tar(members)).unwrap(), [[7.0]], "{members:?}");
    }
    let error = read(&tar(&[("x.mtx", &a), ("y.mtx", &b)])).unwrap_err().to_string();
    assert!(error.contains(r#"["x.mtx", "y.mtx"]"#), "{error}");

    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, tar(&[("k/k.mtx", &a), ("k/k_b.mtx", &b)])).unwrap();
    assert_eq!(Reader::open_member(&path, "_b").unwrap().next().unwrap().unwrap().value, 8.0);
    std::fs::write(&path, tar(&[("k/k.mtx", &a)])).unwrap();
    assert!(Reader::open_member(&path, "_b").unwrap_err().to_string().contains("NAME_b.mtx"));
}

#[test]
fn an_archive_that_is_cut_or_damaged_is_refused() {
    let text = file("array real general", "1 1;1.25");
    let archive = tar(&[("k/k.mtx", &text), ("k/README.txt", &"words ".repeat(30_000))]);
    assert!(read(&archive[..512 + text.len() - 2]).is_err());
    let mut packed = gzip(&archive);
    let checksum = packed.len() - 8;
    packed[checksum] ^= 1;
    assert!(read(&packed).unwrap_err().to_string().contains("damaged"));
}

#[test]
fn other_formats_are_named() {
    for (bytes, format) in [
        (BOEING.into(), "Harwell-Boeing"),
        (gzip(BOEING.to_uppercase().replace('\n', "\r\n").as_bytes()), "Harwell-Boeing"),
        (gzip(&tar(&[("k/k.rb", BOEING)])), "Rutherford-Boeing"),
        (gzip(&tar(&[("k/k.rb", BOEING), ("k/k_b.rb", BOEING)])), "Rutherford-Boeing"),
        (b"MATLAB 5.0 MAT-file".into(), "MATLAB"),
        (b"PK\x03\x04\0\0".into(), "zip"),
    ] {
        let error = read(&bytes).unwrap_err().to_string();
        assert!(error.contains(format), "{error}");
    }
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_gives_its_expected_sums_however_it_is_saved() {
    let directory =
        PathBuf::from(std::env::var_os("FTRMA_DATA").expect("FTRMA_DATA")).join("matrix-forms");
    let expected = std::fs::read_to_string(directory.join("expected.csv")).unwrap();
    assert!(expected.lines().count() > 1);
    for row in expected.lines().skip(1) {
        let fields: Vec<&str> = row.split(',').collect();
        let bytes = std::fs::read(directory.join(fields[0])).unwrap();
        if fields[1] == "refuse" {
            assert!(read(&bytes).unwrap_err().line().is_some(), "{row}");
            for (form, bytes) in saved_again(std::str::from_utf8(&bytes).unwrap()) {
                assert!(read(&bytes).is_err(), "{form}: {row}");
            }
            continue;
        }
        let text = match fields[0].ends_with(".gz") {
            true => std::io::read_to_string(flate2::read::GzDecoder::new(&bytes[..])).unwrap(),
            false => String::from_utf8(bytes.clone()).unwrap(),
        };
        let dense = read_in_every_form(&text);
        assert_eq!(read(&bytes).unwrap(), dense);
        let mut found = [dense.len() as f64, dense[0].len() as f64, 0.0, 0.0];
        for (i, values) in (1..).zip(&dense) {
            for (j, value) in (1..).zip(values) {
                found[2] += value;
                found[3] += f64::from(i + 2 * j) * value;
            }
        }
        for (found, expected) in found.iter().zip(&fields[2..6]) {
            assert!((found - expected.parse::<f64>().unwrap()).abs() < 1e-9, "{found}: {row}");
        }
    }
}
