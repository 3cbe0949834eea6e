"""The participant level for a run that is only connectivity matrices: check them, and store them as features."""

from bidsapp.connectome.connectivity import mean_correlation
from bidsapp.core.names import RunFiles
from bidsapp.derivatives.features import describe_regions, write_matrix
from bidsapp.derivatives.record import AtlasSummary, RunRecord
from bidsapp.inputs.matrices import MatrixReader
from bidsapp.levels.participant_features import exclude_if_no_atlas_is_usable


def record_matrices(reader: MatrixReader, record: RunRecord) -> None:
    """Fill in what the record says of the run and of each atlas."""
    record.imported = True
    record.has_signals = False
    record.denoising = reader.denoising()
    record.repetition_time = reader.repetition_time()
    for matrix in reader.matrices:
        record.atlases[matrix.atlas] = AtlasSummary(
            checksum=matrix.checksum,
            regions=len(matrix.regions),
            lost_regions=matrix.n_lost_regions,
            usable_windows=0,
            mean_correlation=mean_correlation(matrix.r),
        )
    exclude_if_no_atlas_is_usable(record)


def store_matrices(reader: MatrixReader, files: RunFiles, record: RunRecord) -> None:
    """Write the run's only feature, its Pearson r on each atlas."""
    record_matrices(reader, record)
    for matrix in reader.matrices:
        describe_regions(files.root, matrix.atlas, matrix.regions)
        sidecar = record.as_sidecar() | {"Atlas": matrix.atlas, "AtlasChecksum": matrix.checksum}
        write_matrix(files, matrix.atlas, matrix.regions, matrix.r, sidecar)
