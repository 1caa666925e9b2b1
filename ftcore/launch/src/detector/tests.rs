use super::responses::{Action, Detectors};
use super::*;
use super::{Culprit, Detector, Fault, Finding, Kind, Response, Sign};
use crate::options::Options;

/// Processes 0 and 1 are on host a, 2 and 3 on host b.
fn detectors() -> Detectors {
    let mut detectors = Detectors::new(&Options::default());
    for (process, host) in ["a", "a", "b", "b"].into_iter().enumerate() {
        detectors.observe(Sign::Joined { process, host, pid: 100 });
    }
    detectors
}

/// Lets time pass in which only `speakers` are heard.
fn pass(detectors: &mut Detectors, seconds: u32, speakers: &[usize]) -> Vec<Action> {
    let tick = |_| {
        detectors.listened(Duration::from_millis(100));
        speakers.iter().for_each(|&process| drop(detectors.observe(Sign::Heard(process))));
        detectors.observe(Sign::Tick)
    };
    (0..10 * seconds).flat_map(tick).collect()
}

#[test]
fn silence_blames_a_process_or_its_whole_host_once() {
    let silent = |culprit| [Action::Replace(culprit, "has fallen silent".into())];
    assert_eq!(pass(&mut detectors(), 30, &[0, 1, 2]), silent(Culprit::Process(3)));
    assert_eq!(pass(&mut detectors(), 30, &[0, 1]), silent(Culprit::Host("b".into())));
    assert_eq!(pass(&mut detectors(), 9, &[]), []);
}

#[test]
fn link_faults_are_reported_once_and_evict_at_the_threshold() {
    let flap = |detectors: &mut Detectors| {
        let mut said = Vec::new();
        for up in [&["eth1".to_owned()][..], &[], &["eth1".to_owned()]] {
            said.extend(
                [2, 3]
                    .into_iter()
                    .flat_map(|process| detectors.observe(Sign::Links { process, up })),
            );
        }
        let words = |action| match action {
            Action::Announce(event) => event.message().unwrap(),
            action => format!("{action:?}"),
        };
        said.into_iter().map(words).collect::<Vec<_>>()
    };
    let (mut detectors, told) =
        (detectors(), ["host b has lost its link eth1", "host b has its link eth1 back"]);
    assert_eq!(flap(&mut detectors), told);
    pass(&mut detectors, 601, &[0, 1, 2, 3]);
    assert_eq!([flap(&mut detectors), flap(&mut detectors)], [told; 2]);
    assert_eq!(flap(&mut detectors)[1], r#"Evict("b", "has had 3 link faults")"#);
}

#[test]
fn an_added_detectors_kind_selects_its_response() {
    const HEAT: Kind = Kind::named("heat");
    struct Hot;
    impl Detector for Hot {
        fn observe(&mut self, _: Duration, _: Sign) -> Vec<Finding> {
            vec![Fault::new(HEAT, Culprit::Host("a".into()), "is hot").into()]
        }
    }
    let mut detectors = detectors();
    detectors.detectors.push(Box::new(Hot));
    assert!(matches!(detectors.observe(Sign::Tick)[..], [Action::Announce(_)]));
    detectors.responses.insert(HEAT, Response::Evict);
    assert_eq!(detectors.observe(Sign::Tick)[1], Action::Evict("a".into(), "is hot".into()));
}

#[test]
fn a_process_that_has_ended_is_replaced_whatever_the_response() {
    let mut detectors = detectors();
    detectors.responses.insert(Kind::EXIT, Response::Report);
    let replaced = Action::Replace(Culprit::Process(1), "died".into());
    assert_eq!(detectors.observe(Sign::Closed(1)).last(), Some(&replaced));
}
