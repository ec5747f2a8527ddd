"""All that we rely on in Toil, besides what `cwltool.py` lists."""

from .entries import calls, exists, part, reads, replaces, since, spawns, uses, wraps

SUPPORTED = "a Toil from 8.0 to 9.6"

_RUNNER = "toil.cwl.cwltoil"
_TOIL, _CONFIG = "toil.common:Toil", "toil.common:Config"
_BATCH = "toil.batchSystems.abstractBatchSystem:AbstractBatchSystem"
_LOCAL = "toil.batchSystems.singleMachine:SingleMachineBatchSystem"
_GRID = "toil.batchSystems.abstractGridEngineBatchSystem:AbstractGridEngineBatchSystem"
_GRID_THREAD = f"{_GRID}.GridEngineThread"
_KUBERNETES = "toil.batchSystems.kubernetes:KubernetesBatchSystem"

# Without one of these two, its batch system is treated as one whose scheduler we cannot ask. So
# is one whose class no longer has the name that `resources/batch/schedulers/` knows it by.
GRID = part(
    "a grid scheduler's jobs are labelled, cancelled and proved gone",
    (1, 6),
    None,
    reads(_GRID, "background_thread"),
    wraps(f"{_GRID}.sleepSeconds", "self sleeptime"),
    wraps(f"{_GRID_THREAD}.prepareSubmission"),
    wraps(f"{_GRID_THREAD}.submitJob"),
    wraps(f"{_GRID_THREAD}.createJobs"),
    wraps(f"{_GRID_THREAD}.killJobs"),
    wraps(f"{_GRID_THREAD}.checkOnJobs"),
    reads(_GRID_THREAD, "runningJobs killJob"),
)
KUBERNETES = part(
    "Kubernetes Jobs are registered, deleted and proved gone",
    (1, 6),
    None,
    reads(_KUBERNETES, "_api namespace run_id"),
    wraps(f"{_KUBERNETES}._create_pod_spec", "self command"),
    wraps(f"{_KUBERNETES}._launch_job", "self job_name job_desc pod_spec"),
    reads("kubernetes.client", "V1ExecAction V1Lifecycle V1LifecycleHandler"),
    reads("kubernetes.client:V1PodSpec", "containers termination_grace_period_seconds"),
    reads("kubernetes.client:V1Container", "lifecycle"),
    reads("kubernetes.client:BatchV1Api", "api_client"),
    reads("kubernetes.client:ApiClient", "configuration"),
    reads("kubernetes.client:Configuration", "host"),
)

# A worker leaves these out, because importing `toil.leader` would add 0.15 s to every job.
LEADER_ONLY = (
    part(
        "`fail_fast` on a Toil that has no such option",
        (),
        _RUNNER,
        wraps("toil.leader:Leader.processTotallyFailedJob", "self job_id"),
        reads("toil.leader:Leader", "config jobStore toilState recommended_fail_exit_code"),
        reads("toil.toilState:ToilState", "get_job"),
        calls(
            "toil.exceptions:FailedJobsException.__init__", "self job_store failed_jobs exit_code"
        ),
        patches="toil.fail_fast>toil.leader",
    ),
    part(
        "the service manager does not delay the exit",
        (),
        _RUNNER,
        replaces("toil.serviceManager:throttle"),
        wraps("toil.serviceManager:ServiceManager.shutdown"),
        patches="toil.sleepers>toil.serviceManager",
    ),
    part(
        "the log collector does not delay the exit",
        (),
        _RUNNER,
        replaces("toil.statsAndLogging:time"),
        wraps("toil.statsAndLogging:StatsAndLogging.shutdown"),
        patches="toil.sleepers>toil.statsAndLogging",
    ),
)

PARTS = (
    part("the CWL runner can be found", (1,), "toil", exists(_RUNNER)),
    part(
        "the leader's batch system is ours to follow",
        (1, 2, 3),
        _RUNNER,
        since("toil", "8.0"),
        wraps(f"{_RUNNER}:main"),
        reads("toil.common", "Toil"),
        wraps(f"{_TOIL}.__enter__", "self"),
        wraps(f"{_TOIL}.createBatchSystem", "config"),
        uses(f"{_TOIL}.start", "createBatchSystem"),
        uses(f"{_TOIL}.restart", "createBatchSystem"),
        reads(_TOIL, "options config"),
        uses(f"{_RUNNER}:main", "jobStore cwltool"),
        replaces("toil.lib.misc:subprocess"),
        uses("toil.lib.misc:call_command", "subprocess Popen"),
        spawns(_RUNNER),
        patches=f"toil.leader_hooks>{_RUNNER} spawning>{_RUNNER}",
    ),
    part(
        "each job is followed until it is proved gone",
        (1, 2, 6),
        _RUNNER,
        wraps(f"{_BATCH}.issueBatchJob", "self command job_desc"),
        wraps(f"{_BATCH}.getUpdatedBatchJob", "self maxWait"),
        wraps(f"{_BATCH}.killBatchJobs", "self jobIDs"),
        wraps(f"{_BATCH}.shutdown", "self"),
        reads("toil.batchSystems.abstractBatchSystem:BatchSystemSupport", "config"),
        reads("toil.batchSystems.abstractBatchSystem:UpdatedBatchJobInfo", "jobID exitStatus"),
        reads("toil.batchSystems.local_support:BatchSystemLocalSupport", "localBatch"),
        wraps(f"{_LOCAL}._startChild", "self jobCommand"),
        reads(_LOCAL, "daddyThread runningJobs"),
        reads("toil.batchSystems.singleMachine:Info", "killIntended"),
        reads("toil.job:JobDescription", "unitName jobName"),
        reads("toil.exceptions", "FailedJobsException"),
        reads(_CONFIG, "jobStore workflowAttemptNumber restart debugWorker"),
    ),
    part(
        "the leader and its workers talk through the job store",
        (2, 6),
        _RUNNER,
        reads(_TOIL, "resumeJobStore parseLocator"),
        reads("toil.jobStores.abstractJobStore", "NoSuchFileException"),
        reads(
            "toil.jobStores.abstractJobStore:AbstractJobStore",
            "read_shared_file_stream write_shared_file_stream",
        ),
        reads("toil.jobStores.fileJobStore:FileJobStore", "sharedFilesDir"),
    ),
    part(
        "each of a worker's jobs is a run",
        (1, 4),
        _RUNNER,
        uses("toil.worker:parse_args", "--context"),
        wraps("toil.job:Job._run", "self jobGraph fileStore"),
        reads("toil.job:Job", "description"),
        wraps("toil.worker:workerScript", "job_store config"),
        wraps("toil.worker:make_public_dir"),
        uses("toil.worker:workerScript", "make_public_dir"),
        reads("toil.fileStores.abstractFileStore:AbstractFileStore", "localTempDir workflow_dir"),
    ),
    part(
        "a cancel costs no job store, and tears no output",
        (8,),
        _RUNNER,
        wraps(f"{_TOIL}.__exit__", "self"),
        wraps(f"{_RUNNER}:toilStageFiles", "toil cwljob outdir destBucket"),
        uses(f"{_RUNNER}:main", "toilStageFiles"),
        replaces(f"{_RUNNER}:shutil"),
        wraps("toil.lib.io:atomic_tmp_file", "final_path"),
        uses("toil.lib.io:AtomicFileCreate", "atomic_tmp_file"),
        replaces("toil.jobStores.fileJobStore:shutil"),
        reads(_TOIL, "get_workflow_path_component getToilWorkDir get_toil_coordination_dir"),
        reads(_CONFIG, "clean cleanWorkDir workflowID workDir coordination_dir moveOutputs"),
        reads("schema_salad.ref_resolver", "file_uri"),
        patches=f"toil.results>{_RUNNER}",
    ),
    GRID,
    KUBERNETES,
    *LEADER_ONLY,
    # Older releases lack these, so the code that uses them asks first.
    part("`fail_fast` is Toil's own option", (), None, reads(_CONFIG, "stop_on_first_failure")),
    part(
        "a wall-time warning cancels the job",
        (),
        None,
        reads("toil.worker", "WALLTIME_SIGNAL WALLTIME_EXIT_CODE"),
    ),
)
