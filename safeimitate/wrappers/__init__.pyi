from ._show import ShowAlarm as ShowAlarm
from ._single import SafetyWrapper as SafetyWrapper
from ._vector import VectorSafetyWrapper as VectorSafetyWrapper
