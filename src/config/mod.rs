//! Config files: tripline's own, Resilience4j's and Hystrix's.
