//! The overheads that the papers report, against no fault tolerance.

use std::fmt;

use ftcore::Protocol;

/// Wherever these figures stand beside measured ones, so must this.
pub const CAVEAT: &str = "The published figures come from RDMA hardware at scale, so they are a yardstick and no prediction for this machine. \
    The FFT's and the hashtable's are from Besta and Hoefler (HPDC 2014), on a Cray XE6. PDGEMM's is from Bosilca, Delmas, Dongarra and Langou (JPDC 2009).";

pub struct Published {
    /// The application of ours that repeats the experiment.
    pub app: &'static str,
    /// Ours that do what the paper's did.
    pub protocols: &'static [Protocol],
    pub has_failure: bool,
    pub experiment: &'static str,
    /// The range of the overhead, as shares. There is no least where the paper gives only a bound.
    pub least: Option<f64>,
    pub most: f64,
}

const fn without_failure(
    app: &'static str,
    protocols: &'static [Protocol],
    experiment: &'static str,
    (least, most): (f64, f64),
) -> Published {
    Published { app, protocols, has_failure: false, experiment, least: Some(least), most }
}

/// The FFT makes no gets, so `log` logs its puts alone.
pub const FFT_LOG: Published = without_failure(
    "fft3d",
    &[Protocol::LogPuts, Protocol::Log],
    "FFT, logging puts",
    (0.08, 0.09),
);
pub const FFT_ML: Published =
    without_failure("fft3d", &[Protocol::Ml], "FFT, message logging", (0.18, 0.18));
pub const PDGEMM_ABFT: Published = Published {
    app: "pdgemm",
    protocols: &[Protocol::Abft],
    has_failure: true,
    experiment: "PDGEMM on 484 processors, with one failure",
    least: None,
    most: 0.12,
};

pub static ALL: [Published; 7] = [
    without_failure(
        "fft3d",
        &[Protocol::Checkpoint],
        "FFT, checkpoints; 1–5% at Daly's interval",
        (0.01, 0.15),
    ),
    FFT_LOG,
    FFT_ML,
    without_failure(
        "dht",
        &[Protocol::LogPuts],
        "hashtable, one insert at a time, logging puts",
        (0.12, 0.12),
    ),
    without_failure(
        "dht",
        &[Protocol::Log],
        "hashtable, one insert at a time, logging puts and gets",
        (0.33, 0.33),
    ),
    without_failure(
        "dht",
        &[Protocol::Ml],
        "hashtable, one insert at a time, message logging",
        (0.4, 0.4),
    ),
    PDGEMM_ABFT,
];

/// The overhead, as in `8–9%`.
impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.least {
            None => f.write_str("under ")?,
            Some(least) if least < self.most => write!(f, "{:.0}–", 100.0 * least)?,
            Some(_) => {}
        }
        write!(f, "{:.0}%", 100.0 * self.most)
    }
}
