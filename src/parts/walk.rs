//! Turns the list of parts into one value, whose methods call each part in turn with static dispatch.

/// Declares `Parts`, its two halves and `Admission`. Each method is that of [`Part`](super::part::Part).
macro_rules! parts {
    (
        per_worker { $($outer:ident: $outer_type:ty,)+ }
        shared { $($shared:ident: $shared_type:ty,)+ }
        per_worker { $($inner:ident: $inner_type:ty,)+ }
    ) => {
        /// The state that the workers of a proxy share. It is small plain data.
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        pub(crate) struct SharedParts {
            $(pub $shared: $shared_type,)+
        }

        /// The place of each shared part in the list, which marks its state among the packed bytes.
        #[allow(non_camel_case_types)]
        enum Place {
            $($shared,)+
        }

        impl SharedParts {
            pub fn retention(&self, settings: &Settings, now: $crate::base::time::Nanos) -> Retention {
                Retention::NOTHING $(.and(self.$shared.retention(settings, now)))+
            }

            /// Writes the parts that have something to remember, and gives the retention of all.
            #[inline]
            pub fn pack(
                &self,
                bytes: &mut Vec<u8>,
                settings: &Settings,
                now: $crate::base::time::Nanos,
            ) -> Retention {
                let mut all = Retention::NOTHING;
                $(
                    let retention = self.$shared.retention(settings, now);
                    pack_part(&self.$shared, Place::$shared as u8, retention, bytes);
                    all = all.and(retention);
                )+
                all
            }

            /// Replaces the parts that were packed, and leaves the others.
            #[inline]
            pub fn unpack(&mut self, mut bytes: &[u8]) {
                $(bytes = unpack_part(&mut self.$shared, Place::$shared as u8, bytes);)+
                debug_assert!(bytes.is_empty(), "a part cannot read what it wrote");
            }
        }

        /// The state that each worker of a proxy keeps for itself.
        #[derive(Clone, Debug)]
        pub(crate) struct WorkerParts {
            $(pub $outer: $outer_type,)+
            $(pub $inner: $inner_type,)+
        }

        /// The changing state of a policy.
        #[derive(Clone, Debug)]
        pub(crate) struct Parts {
            pub worker: WorkerParts,
            pub shared: SharedParts,
        }

        impl Parts {
            pub fn new(now: $crate::base::time::Nanos) -> Self {
                Self {
                    worker: WorkerParts {
                        $($outer: <$outer_type as Part>::new(now),)+
                        $($inner: <$inner_type as Part>::new(now),)+
                    },
                    shared: SharedParts { $($shared: <$shared_type as Part>::new(now),)+ },
                }
            }
        }

        $crate::parts::walk::parts!(@walk
            $([worker.$outer] $outer: $outer_type,)+
            $([shared.$shared] $shared: $shared_type,)+
            $([worker.$inner] $inner: $inner_type,)+
        );
    };
    (@walk $([$($place:tt)+] $name:ident: $type:ty,)+) => {
        use $crate::base::snapshot::Snapshot;
        use $crate::parts::part::{
            AdmissionRequest, AttemptPlan, BatchedCounts, Context, FastGrant, Objection, Part, Repeat, Report,
            Skip, SkipLimits, Unanswered, Veto,
        };
        use $crate::parts::retention::{Retention, SharedPart, pack_part, unpack_part};
        use $crate::settings::Settings;

        /// What each part has given to one attempt.
        #[derive(Clone, Copy, Debug, Default)]
        pub(crate) struct Admission {
            $(pub $name: <$type as Part>::Grant,)+
        }

        impl Admission {
            #[inline]
            pub fn of_fast_path(granted: FastGrant) -> Self {
                Self { $($name: <$type>::fast_grant(granted),)+ }
            }
        }

        impl Parts {
            /// The first answer that is not to admit.
            pub fn fast_path(&mut self, limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
                $(match Part::fast_path(&mut self.$($place)+, limits, cx) {
                    Skip::Admit => {}
                    other => return other,
                })+
                Skip::Admit
            }

            pub fn absorb(&mut self, epoch: u32, counts: &BatchedCounts, cx: &mut Context<'_>) {
                $(Part::absorb(&mut self.$($place)+, epoch, counts, cx);)+
            }

            #[inline]
            pub fn count_calls(&mut self, calls: u32, cx: &mut Context<'_>) {
                $(Part::count_calls(&mut self.$($place)+, calls, cx);)+
            }

            /// The first objection.
            #[inline]
            pub fn admit(
                &mut self,
                admission: &mut Admission,
                request: &AdmissionRequest,
                cx: &mut Context<'_>,
            ) -> Result<(), Objection> {
                $(Part::admit(&mut self.$($place)+, &mut admission.$name, request, cx)?;)+
                Ok(())
            }

            pub fn queue(&mut self, admission: &mut Admission, cx: &mut Context<'_>) {
                $(Part::queue(&mut self.$($place)+, &mut admission.$name, cx);)+
            }

            #[inline]
            pub fn start(&mut self, admission: &mut Admission, plan: &mut AttemptPlan, cx: &mut Context<'_>) {
                $(Part::start(&mut self.$($place)+, &mut admission.$name, plan, cx);)+
            }

            pub fn watch(&mut self, admission: &mut Admission, attempt: &Unanswered, cx: &mut Context<'_>) {
                $(Part::watch(&mut self.$($place)+, &mut admission.$name, attempt, cx);)+
            }

            #[inline]
            pub fn answer(&mut self, admission: &mut Admission, report: &Report<'_>, cx: &mut Context<'_>) {
                $(Part::answer(&mut self.$($place)+, &mut admission.$name, report, cx);)+
            }

            #[inline]
            pub fn record(&mut self, admission: &mut Admission, report: &Report<'_>, cx: &mut Context<'_>) {
                $(Part::record(&mut self.$($place)+, &mut admission.$name, report, cx);)+
            }

            #[inline]
            pub fn release(&mut self, admission: &mut Admission, cx: &mut Context<'_>) {
                $(Part::release(&mut self.$($place)+, &mut admission.$name, cx);)+
            }

            /// The first veto.
            pub fn allow_repeat(&mut self, repeat: Repeat, cx: &mut Context<'_>) -> Result<(), Veto> {
                $(Part::allow_repeat(&mut self.$($place)+, repeat, cx)?;)+
                Ok(())
            }

            pub fn count_repeat(&mut self, repeat: Repeat, cx: &mut Context<'_>) {
                $(Part::count_repeat(&mut self.$($place)+, repeat, cx);)+
            }

            pub fn reconfigure(&mut self, cx: &mut Context<'_>) {
                $(Part::reconfigure(&mut self.$($place)+, cx);)+
            }

            pub fn catch_up(&mut self, cx: &mut Context<'_>) {
                $(Part::catch_up(&mut self.$($place)+, cx);)+
            }

            pub fn describe(&self, snapshot: &mut Snapshot, settings: &Settings) {
                $(Part::describe(&self.$($place)+, snapshot, settings);)+
            }
        }
    };
}
pub(super) use parts;
