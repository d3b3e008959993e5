//! What operators see: the metrics and the health document, the same in every host.
//!
//! Nothing here runs during a call. A host gathers [`Readings`] when it is scraped, one for each policy
//! name, and hands them to its metrics library:
//!
//! ```
//! use tripline::settings::{Preset, Settings};
//! use tripline::telemetry::{FAMILIES, Readings};
//! use tripline::{Nanos, Policy};
//!
//! let mut policy = Policy::new(Settings::from(Preset::Standard).validate()?, 7, Nanos::ZERO);
//! let readings = Readings::of(&mut policy, Nanos::ZERO);
//! for family in FAMILIES.iter().filter(|family| family.applies_to(readings.settings())) {
//!     for series in family.series {
//!         println!("{}{} {:?} {}", family.name, series.suffix(), family.label_of(series), series.read(&readings));
//!     }
//! }
//! # Ok::<(), tripline::SettingsError>(())
//! ```

mod families;
mod health;
mod packed;
mod readings;
mod series;

pub use families::FAMILIES;
pub use health::health;
pub(crate) use packed::PackedBreakers;
pub use readings::Readings;
pub use series::{Family, MetricType, Series};

/// The label that holds the policy's name, on every series.
pub const NAME_LABEL: &str = "name";
