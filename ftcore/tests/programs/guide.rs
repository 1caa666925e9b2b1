//! The guide's examples in the simulator, and the guide's text against them.

// The examples' own `main` is not called.
#![allow(dead_code)]

#[path = "../../examples/abft.rs"]
mod abft;
#[path = "../../examples/bfs/main.rs"]
mod bfs;
#[path = "../../examples/heat.rs"]
mod heat;
#[path = "../../examples/queue.rs"]
mod queue;

use std::fs;
use std::path::Path;

use ftcore::{Report, Rung, Status};

use crate::sim;

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

#[test]
fn the_guides_code_is_the_examples() {
    let lines = |code: &str| code.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let examples =
        ["heat", "queue", "bfs/main", "abft"].map(|name| read(&format!("examples/{name}.rs")));
    let guide = read("../docs/guide.md");
    let blocks: Vec<_> =
        guide.split("```rust\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert_eq!(blocks[..2].join("\n"), examples[0]);
    for block in blocks {
        assert!(examples.iter().any(|code| lines(code).contains(&lines(block))), "{block}");
    }
    assert!((1..=5).contains(&examples[0].matches("// fault tolerance").count()));
}

#[test]
fn the_stencil_agrees_with_a_sequential_one() {
    let mut rod = [vec![0.0], vec![100.0; 32], vec![0.0; 32], vec![100.0; 32], vec![0.0]].concat();
    for _ in 0..50 {
        let inner = rod.windows(3).map(|near| (near[0] + 2.0 * near[1] + near[2]) / 4.0);
        rod = [0.0].into_iter().chain(inner).chain([0.0]).collect();
    }
    let mean = |piece: usize| rod[1 + 32 * piece..][..32].iter().sum::<f64>() / 32.0;
    let expected = [0, 1, 2].map(|piece| format!("piece {piece}: {:.9} degrees", mean(piece)));
    let mut report = sim(3, &[("kill", "1@30"), ("interval", "8")]).run(|job| heat::heat(job, 50));
    report.output.sort();
    assert_eq!(report.output, expected);
}

#[test]
fn the_queue_does_every_task_once() {
    let report = sim(3, &[]).ignore("counts").check(|job| queue::queue(job, 50)).unwrap();
    assert_eq!((report.verified, &report.result["primes"]), (Some(true), &5133.into()));
}

/// Searches a graph from vertex 1, and returns the report and what was written.
fn search(graph: &[u8], run: impl Fn(&Path, &Path) -> Report) -> (Report, String) {
    let directory = tempfile::tempdir().unwrap();
    let (edges, output) = (directory.path().join("edges"), directory.path().join("out"));
    fs::write(&edges, graph).unwrap();
    (run(&edges, &output), fs::read_to_string(output).unwrap_or_default())
}

fn search_once(graph: &[u8]) -> (Report, String) {
    search(graph, |edges, output| sim(2, &[]).run(|job| bfs::bfs(job, edges, 1, output)))
}

#[test]
fn the_search_finds_the_shortest_paths() {
    let graph = b"1 2\n2 3\n3 4\n4 5\n5 1\n4 4\n2 1\n900000000000 4\n900000000000 6\n7 8\n";
    for ranks in [1, 3] {
        let (_, written) = search(graph, |edges, output| {
            sim(ranks, &[]).check(|job| bfs::bfs(job, edges, 1, output)).unwrap()
        });
        assert_eq!(written, "1 0\n2 1\n3 2\n4 2\n5 1\n6 4\n900000000000 3\n");
    }
}

#[test]
fn the_search_reads_edge_lists_as_people_save_them() {
    let utf16: Vec<_> = "\u{feff}1\t2\r\n2\t3".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts: [&[u8]; 4] = [
        b"\xef\xbb\xbffrom,to\r\n1,2\r\n\r\n2,3\r\n",
        b"# caf\xe9\r 1  2 # first\r2\t3",
        b"\"1\";\"2\";\n;;\n2; 3\n",
        &utf16,
    ];
    for text in texts {
        assert_eq!(search_once(text).1, "1 0\n2 1\n3 2\n", "{text:?}");
    }
}

#[test]
fn the_search_names_what_is_wrong_with_its_input() {
    for (text, words) in [
        ("1 2\n2 3 0.5\n", "line 2 is \"2 3 0.5\""),
        ("1 2\r\nx y\r\n", "line 2"),
        ("-1 -2\n1 2\n", "line 1"),
        ("1,2\n#N/A,3\n", "line 2"),
        ("", "has no vertex 1"),
    ] {
        let (report, written) = search_once(text.as_bytes());
        assert_eq!((report.status, &*written), (Status::BadInput, ""));
        assert!(report.error.as_ref().unwrap().contains(words), "{:?}", report.error);
    }
}

#[test]
fn the_ensemble_repairs_itself_or_else_rolls_back() {
    let program = |job: &mut ftcore::Job| abft::ensemble(job, 8);
    let flags = [("protocol", "abft"), ("checksum-ranks", "2"), ("spares", "3")];
    assert_eq!(sim(3, &flags).ignore("cells").check(program).unwrap().verified, Some(true));
    for (kill, rung) in [("0,2@5", Rung::Abft), ("1,4@5", Rung::Abft), ("0,1,2@5", Rung::Rollback)]
    {
        let report = sim(3, &[&flags[..], &[("kill", kill)]].concat()).run(program);
        assert_eq!((report.verified, report.recoveries[0].kind), (Some(true), rung), "{kill}");
    }
    for seed in 0..40 {
        let report = sim(3, &flags).seed(seed).random_kills(2).run(program);
        assert_eq!((report.error, report.verified), (None, Some(true)), "seed {seed}");
    }
}
