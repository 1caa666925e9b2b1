//! Leaves out what MPI prints about a death, which the supervisor reports anyway.

const LINES: [&str; 20] = [
    "PMIX ERROR",
    "pmix_ptl_base",
    "[warn] Epoll ",
    "Read -1, expected",
    "mca_btl_tcp_",
    // The rest of such a line, which another process's can tear off.
    "Unable to find reachable pairing",
    "btl_tcp_frag.c",
    "btl_tcp_endpoint.c",
    " sock.c:",
    " tcp_ep.c:",
    "ORTE_ERROR_LOG",
    "PRTE ERROR",
    "_errhandler: ",
    "btl_tcp_component.c",
    "sent help message help-mpi-btl-tcp.txt",
    "\"orte_base_help_aggregate\"",
    "\"prte_base_help_aggregate\"",
    "YOUR APPLICATION TERMINATED WITH THE EXIT STRING",
    "This typically refers to a problem with your application.",
    "Please see the FAQ page for debugging suggestions",
];

/// The first lines of Open MPI's help texts, which stand between two rules.
const BOXES: [&str; 4] = [
    // The layer's windows of the host's only stand in for its own, on one process.
    "WARNING: The selected 'osc' module 'sm' is not tested for post-failure",
    "An MPI communication peer process has unexpectedly disconnected",
    "WARNING: Open MPI failed to TCP connect to a peer MPI process",
    "WARNING: Open MPI received a TCP connection",
];
const RULE: &[u8] = &[b'-'; 74];
/// A box is given up after this many lines, in case its end was lost.
const TALLEST: usize = 24;

#[derive(Default)]
pub(crate) struct NoiseFilter {
    has_rule: bool,
    lines_to_drop: usize,
}

impl NoiseFilter {
    /// What to print, now that `line` has come.
    pub fn pass(&mut self, line: &[u8]) -> Vec<u8> {
        let text = String::from_utf8_lossy(line);
        let after_rule = std::mem::take(&mut self.has_rule);
        let mut lines = Vec::new();
        if self.lines_to_drop > 0 {
            self.lines_to_drop = if line == RULE { 0 } else { self.lines_to_drop - 1 };
        } else if after_rule && BOXES.iter().any(|start| text.starts_with(start)) {
            self.lines_to_drop = TALLEST;
        } else {
            lines.extend(after_rule.then_some(RULE));
            self.has_rule = line == RULE;
            let is_noise = self.has_rule || LINES.iter().any(|noise| text.contains(noise));
            lines.extend((!is_noise).then_some(line));
        }
        lines.into_iter().flat_map(|line| [line, b"\n"]).flatten().copied().collect()
    }

    /// What is still held back at the end.
    pub fn rest(self) -> Vec<u8> {
        if self.has_rule { [RULE, b"\n"].concat() } else { Vec::new() }
    }
}
