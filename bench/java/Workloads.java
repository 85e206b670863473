interface Workloads {
  /** Makes what the next run needs. */
  void prepare(String workload) throws Exception;

  void run(String workload, boolean isSynced, Meter meter) throws Exception;

  /** Waits for a cluster that is starting, and stores something in it. */
  void firstWrite() throws Exception;
}
