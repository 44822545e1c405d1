"""The table of all formats."""

from paddlekit.data.discovery.search import Format
from paddlekit.data.formats.class_folders.evidence import FoldersFormat
from paddlekit.data.formats.class_lists import ClassLists
from paddlekit.data.formats.coco import Coco
from paddlekit.data.formats.createml import CreateML
from paddlekit.data.formats.cvat import Cvat
from paddlekit.data.formats.deeplabcut import DeepLabCut
from paddlekit.data.formats.deeppcb import DeepPcb
from paddlekit.data.formats.dota import Dota
from paddlekit.data.formats.easydata import EasyData
from paddlekit.data.formats.good_parts import GoodParts
from paddlekit.data.formats.jingling import JingLing
from paddlekit.data.formats.label_studio import LabelStudio
from paddlekit.data.formats.label_tables import LabelTables
from paddlekit.data.formats.labelme import LabelMe
from paddlekit.data.formats.masks import Masks
from paddlekit.data.formats.multi_hot import MultiHot
from paddlekit.data.formats.via import Via
from paddlekit.data.formats.voc import ListedVoc, Voc
from paddlekit.data.formats.yolo import Yolo

# The first that has evidence reads a folder. So formats with telling files come before those that
# almost any folder would fit.
FORMATS: tuple[Format, ...] = (
    GoodParts(),
    MultiHot(),
    ClassLists(),
    ListedVoc(),
    DeepPcb(),
    Voc(),
    Coco(),
    Yolo(),
    Dota(),
    LabelMe(),
    EasyData(),
    JingLing(),
    Cvat(),
    LabelStudio(),
    Via(),
    CreateML(),
    DeepLabCut(),
    LabelTables(),
    Masks(),
    FoldersFormat(),
)
BY_NAME = {format.name: format for format in FORMATS}  # of two with one name, the later
WRITERS = {format.name: format.writer for format in FORMATS if format.writer}
